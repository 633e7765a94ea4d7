"""The model as an ONNX graph with one input a column, in doubles: floats would lose a column near 1e9."""

import json

import numpy as np

from streamlin.errors import LimitError
from streamlin.exports.coefficients import input_columns, refusal
from streamlin.exports.onnx_graph import Graph
from streamlin.exports.onnx_terms import OnnxTerms
from streamlin.model.fitted import Fitted
from streamlin.wording import in_bytes

# Protocol buffers end at 2 GiB; the rest is for names and levels.
_MOST_BYTES = 1_900_000_000


def to_onnx(fitted: Fitted) -> bytes:
    names = [column.name for column in input_columns(fitted)]
    if "" in names:
        raise refusal("ONNX", "a column without a name", [""])
    if fitted.theta.nbytes > _MOST_BYTES:
        raise LimitError(f"An ONNX file cannot hold {in_bytes(fitted.theta.nbytes)} of coefficients. Use --to json.")
    graph = Graph(names)
    terms = OnnxTerms(fitted, graph)
    terms.declare_inputs()
    _add_outputs(graph, graph.fold("Add", [fitted.theta[0], *terms.summands()]), fitted)
    metadata = {
        "model": fitted.options.model,
        "target": str(fitted.design.target),
        "classes": json.dumps(fitted.layout.classes),
        "missing_text": terms.missing_text,
    }
    return bytes(graph.model(metadata).SerializeToString())


def _add_outputs(graph: Graph, scores: str, fitted: Fitted) -> None:
    if fitted.design.numeric_target:
        graph.output("prediction", graph("Squeeze", scores, np.array([1])), float, [])
        return
    classes = fitted.layout.classes
    labels = np.array(classes, dtype=object if isinstance(classes[0], str) else None)
    by_class = graph("Pad", scores, np.array([0, 1, 0, 0])) if len(classes) == 2 else scores
    graph.output("prediction", graph("Gather", labels, graph("ArgMax", by_class, axis=1, keepdims=0)), labels.dtype, [])
    if fitted.has_probabilities:
        graph.output("probabilities", graph("Softmax", by_class, axis=1), float, [len(classes)])
    else:
        graph.output("scores", scores, float, [fitted.theta.shape[1]])
