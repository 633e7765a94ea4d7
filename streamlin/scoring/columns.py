"""The columns that `predict` and `transform` give."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from streamlin import arrays
from streamlin.design.naming import distinct
from streamlin.losses import probabilities
from streamlin.model.fitted import Fitted
from streamlin.model.scorer import Scorer
from streamlin.model.scoring import output_names
from streamlin.scoring.streaming import Scoring
from streamlin.sources import Source


@dataclass(frozen=True)
class OutputColumns:
    """Turns a batch's scores and kept columns into its output."""

    scorer: Scorer
    labels: pa.Array | None  # of the classes; None for a regression or for Fisher's coordinates
    schema: pa.Schema

    @classmethod
    def of_predictions(cls, fitted: Fitted, scoring: Scoring, source: Source) -> "OutputColumns":
        classes = scoring.scorer.classes
        labels = arrays.levels_to_arrow(classes) if classes else None
        return cls._named(output_names(fitted), labels, scoring, source)

    @classmethod
    def of_coordinates(cls, scoring: Scoring, source: Source) -> "OutputColumns":
        names = [f"ld{number + 1}" for number in range(scoring.scorer.theta.shape[1])]
        return cls._named(names, None, scoring, source)

    @classmethod
    def _named(cls, names: list[str], labels: pa.Array | None, scoring: Scoring, source: Source) -> "OutputColumns":
        types = [pa.float64() if labels is None else labels.type] + [pa.float64()] * (len(names) - 1)
        kept = scoring.encoder.carried
        # Programs rely on our names, so a kept column of the same name gives way.
        renamed = distinct([*names, *kept])[len(names) :]
        kept_types = [source.schema.field(name).type for name in kept]
        return cls(scoring.scorer, labels, pa.schema(zip([*renamed, *names], [*kept_types, *types], strict=True)))

    def __call__(self, scores: np.ndarray, kept: list[pa.Array]) -> pa.RecordBatch:
        columns = list(kept)
        if self.labels is not None:
            columns.append(self._predictions(self.labels, self.scorer.decisions(scores)))
        columns += map(arrays.to_arrow, probabilities(scores) if self.scorer.has_probabilities else scores)
        return pa.RecordBatch.from_arrays(columns, names=self.schema.names)

    @staticmethod
    def _predictions(labels: pa.Array, codes: np.ndarray) -> pa.Array:
        if arrays.is_text(labels.type):
            return labels.take(arrays.to_arrow(codes))
        return arrays.to_arrow(arrays.raw(labels).take(codes))
