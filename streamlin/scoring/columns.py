"""The columns that `predict` and `transform` give."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from streamlin import arrays
from streamlin.design.naming import distinct
from streamlin.losses import probabilities
from streamlin.metrics.sums import class_scores
from streamlin.model.fitted import Fitted
from streamlin.model.scorer import Scorer
from streamlin.model.scoring import output_names
from streamlin.scoring.streaming import Scoring
from streamlin.scoring.top import highest
from streamlin.sources.verbatim import stored_name


@dataclass(frozen=True)
class OutputColumns:
    """Turns a batch's scores and kept columns into its output."""

    scorer: Scorer
    labels: pa.Array | None  # of the classes; None for a regression or for Fisher's coordinates
    schema: pa.Schema
    kept: int  # how many columns
    top: int | None = None

    @classmethod
    def of_predictions(cls, fitted: Fitted, scoring: Scoring, top: int | None = None) -> "OutputColumns":
        classes = scoring.scorer.classes
        labels = arrays.levels_to_arrow(classes) if classes else None
        prediction, *others = output_names(fitted)
        fields = [(prediction, pa.float64() if labels is None else labels.type)]
        if top is None or labels is None:
            fields += [(name, pa.float64()) for name in others]
        else:
            kinds = (("class", labels.type), ("p" if fitted.has_probabilities else "score", pa.float64()))
            fields += [(f"{name}_{place + 1}", kind) for place in range(top) for name, kind in kinds]
        fields += scoring.explainer.fields if scoring.explainer else []
        return replace(cls._named(fields, labels, scoring), top=top)

    @classmethod
    def of_coordinates(cls, scoring: Scoring) -> "OutputColumns":
        fields = [(f"ld{number + 1}", pa.float64()) for number in range(scoring.scorer.theta.shape[1])]
        return cls._named(fields, None, scoring)

    @classmethod
    def _named(
        cls, fields: list[tuple[str, pa.DataType]], labels: pa.Array | None, scoring: Scoring
    ) -> "OutputColumns":
        names, types = zip(*fields, strict=True)
        kept = [stored_name(each.name) for each in scoring.kept]
        # Programs rely on our names, so a kept column of the same name gives way.
        renamed = distinct([*names, *kept])[len(names) :]
        kept_types = [each.type for each in scoring.kept]
        return cls(
            scoring.scorer, labels, pa.schema(zip([*renamed, *names], [*kept_types, *types], strict=True)), len(kept)
        )

    def __call__(self, scores: np.ndarray, further: list[pa.Array]) -> pa.RecordBatch:
        columns, reasons = further[: self.kept], further[self.kept :]
        if self.labels is not None:
            columns.append(self._predictions(self.labels, self.scorer.decisions(scores)))
        values = probabilities(scores) if self.scorer.has_probabilities else scores
        if self.top is None or self.labels is None:
            columns += map(arrays.to_arrow, values)
        else:
            # Probabilities that round to 0 would tie, so the scores give the order.
            codes = highest(class_scores(scores), self.top)
            for own, chosen in zip(codes, np.take_along_axis(class_scores(values), codes, axis=0), strict=True):
                columns += [self._predictions(self.labels, own), arrays.to_arrow(chosen)]
        return pa.RecordBatch.from_arrays(columns + reasons, names=self.schema.names)

    @staticmethod
    def _predictions(labels: pa.Array, codes: np.ndarray) -> pa.Array:
        if arrays.is_text(labels.type):
            return labels.take(arrays.to_arrow(codes))
        return arrays.to_arrow(arrays.raw(labels).take(codes))
