"""A model's coefficients as an Arrow table, made without a step in Python for each hash bucket or sparse index."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamlin.design.layout import Layout
from streamlin.design.naming import INTERCEPT, Feature, feature_names, feature_runs, name_of, public_positions
from streamlin.model.fitted import Fitted
from streamlin.model.inference import inference_of


def coefficient_table(fitted: Fitted) -> pa.Table:
    """With more than two classes, all the rows of one class come before those of the next."""
    layout, outputs = fitted.layout, fitted.theta.shape[1]
    positions, names = public_positions(layout), _names(layout)
    if fitted.options.intercept:
        positions, names = np.append(0, positions), [pa.array([INTERCEPT]), *names]
    columns = {
        "feature": pa.chunked_array(names * outputs, pa.string()),
        "term": pa.chunked_array([_terms(layout, positions)] * outputs),
    }
    if outputs > 1:
        columns["class"] = pa.array(layout.classes).take(np.repeat(np.arange(outputs), len(positions)))
    tests = inference_of(fitted)
    for name, figures in {"coef": fitted.raw_theta(), **(tests.columns() if tests else {})}.items():
        values = figures[positions].T.ravel()
        columns[name] = pa.array(values, mask=np.isnan(values))
    return pa.table(columns)


def _names(layout: Layout) -> list[pa.Array]:
    parts = []
    for first, term, part, levels in feature_runs(layout):
        if isinstance(levels, range):
            before, _, after = name_of(Feature(first, term, part, levels.start)).rpartition(str(levels.start))
            indices = pa.array(np.arange(levels.start, levels.stop)).cast(pa.string())
            parts.append(pc.binary_join_element_wise(before, indices, after, ""))
        else:
            parts.append(pa.array([name_of(Feature(first, term, part, level)) for level in levels], pa.string()))
    names = pa.concat_arrays(parts)
    # Only names that clash need to be spelt out one by one.
    return [names if pc.count_distinct(names).as_py() == len(names) else pa.array(feature_names(layout))]


def _terms(layout: Layout, positions: np.ndarray) -> pa.Array:
    """The intercept has no term, and nor has a hash bucket that several share."""
    codes = {term.name: code for code, term in enumerate(layout.terms)}
    owners = np.full(layout.width, -1)
    for first, term, _, levels in feature_runs(layout):
        if term is not None:
            owners[first : first + len(levels)] = codes[term.name]
    ranges = list(layout.bucket_ranges.values())
    for name, buckets in layout.bucket_ranges.items():
        if ranges.count(buckets) == 1:
            owners[buckets.start : buckets.stop] = codes[name]
    return pa.array(list(codes), pa.string()).take(pa.array(owners[positions], mask=owners[positions] < 0))
