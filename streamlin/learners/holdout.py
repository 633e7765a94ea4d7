"""Scoring the rows that training never saw."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

from streamlin.design.layout import Layout
from streamlin.encoding.encoder import batch_rows_for
from streamlin.encoding.tally import Tally
from streamlin.errors import DataError, LimitError
from streamlin.learners.job import Job
from streamlin.metrics.results import results_of
from streamlin.metrics.sums import Metrics, new_metrics
from streamlin.model.fitted import Fitted
from streamlin.model.scorer import Scorer
from streamlin.model.scoring import scorer_of
from streamlin.model.unseen_values import unseen_warnings
from streamlin.runners.scan import Scanned
from streamlin.states.base import Many, continues
from streamlin.wording import counted, listed

# The results go into the model's file, which should load at once.
_CONFUSION_CLASSES = 256
_ACTIVITY = "Scoring the holdout"


def _start(scorers: Sequence[Scorer]) -> Many:
    return Many(tuple(map(new_metrics, scorers)))


def score_holdout(job: Job, models: Sequence[Fitted]) -> list[dict[str, Any]]:
    """Return each model's results, from one scan. A fault in the holdout is only a warning: the models stand."""
    layout = reduce(Layout.union, (model.layout for model in models))
    encoder = replace(
        job.encoder,
        layout=layout,
        batch_rows=batch_rows_for(layout),
        subset="holdout",
        frozen=True,
        admits_classes=True,
        class_weights=None,
        folds=0,
    )
    start = partial(_start, _as_begun(job, [scorer_of(model, layout=layout) for model in models]))
    try:
        scanned = job.scan(_ACTIVITY, start, encoder)
    except (DataError, LimitError) as error:
        scanned, warnings = Scanned(start(), Tally()), [f"The holdout could not be scored. {error}"]
    else:
        warnings = _warnings(scanned) + unseen_warnings(models, scanned.tally, " in the holdout")
    for warning in warnings:
        job.warn(warning)
    return [
        results_of(model, state, scanned.tally, job.design.weight, _CONFUSION_CLASSES) | {"warnings": warnings}
        for model, state in zip(models, scanned.state.parts, strict=True)
    ]


def _as_begun(job: Job, scorers: list[Scorer]) -> list[Scorer]:
    """A resumed pass keeps the coefficients that began it: another processor's last bits would split tied scores."""
    begun = job.checkpoint.state_amid(_ACTIVITY)
    if not continues(begun, _start(scorers)):
        return scorers
    return [
        replace(scorer, centre=part.scorer.centre, theta=part.scorer.theta)
        for scorer, part in zip(scorers, begun.parts, strict=True)
    ]


def _warnings(scanned: Scanned) -> list[str]:
    first, used = scanned.state.parts[0], scanned.tally.used
    if not used:
        return ["The holdout has no rows, so the model was not tested. Hold out more with --holdout."]
    if isinstance(first, Metrics) and first.unknown_labels:
        return [
            f"The model cannot predict {listed(first.unknown_labels)}, found only in the holdout. "
            f"Its figures leave out {counted(used - first.rows, 'such row')}."
        ]
    return []
