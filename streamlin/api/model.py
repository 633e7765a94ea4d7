"""The public face of a fitted model. What reads data is imported on first use, so loading is quick."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from streamlin import storage
from streamlin.design.naming import feature_names, public_positions
from streamlin.errors import StreamlinWarning, UsageError
from streamlin.files import PathLike, check_writable
from streamlin.listener import Listener
from streamlin.losses import probabilities
from streamlin.model.fitted import Fitted
from streamlin.model.scorer import Scorer
from streamlin.model.scoring import projector_of, require_probabilities, scorer_of
from streamlin.options import RunOptions, column_names, refuse_leftovers, take
from streamlin.read_options import ReadOptions
from streamlin.wording import counted

if TYPE_CHECKING:
    import pyarrow as pa

    from streamlin.sources import Source


class Model:
    """A linear model in the data's own units, from `streamlin.fit`, `streamlin.load` or a `Trainer`.

    Methods that read data take whatever `fit` takes, and find its columns by name. Their further keywords are
    the options for reading text, and `threads`, `memory`, `client`, `scheduler` and `workers`.
    """

    def __init__(self, fitted: Fitted) -> None:
        self._fitted = fitted

    def __reduce__(self) -> tuple[type[Model], tuple[Fitted]]:
        return type(self), (self._fitted,)

    def __repr__(self) -> str:
        fitted = self._fitted
        facts = [fitted.options.model, f"target {str(fitted.design.target)!r}"]
        facts += [] if fitted.design.numeric_target else [counted(len(fitted.layout.classes), "class")]
        facts += [counted(len(public_positions(fitted.layout)), "feature"), counted(fitted.report.rows, "row")]
        return f"<streamlin.Model: {', '.join(facts + ['not converged'] * (fitted.report.converged is False))}>"

    def _repr_html_(self) -> str:
        from streamlin.reporting.notebook import notebook_html

        return notebook_html(self._fitted)

    @property
    def classes_(self) -> np.ndarray:
        """Sorted, in the labels' own type. Empty for a `linear` model."""
        classes = self._fitted.layout.classes
        return np.array(classes, dtype=object if classes and isinstance(classes[0], str) else None)

    @cached_property
    def feature_names_(self) -> list[str]:
        return feature_names(self._fitted.layout)

    @cached_property
    def coef_(self) -> np.ndarray:
        """A column per feature. A row per class, but one for two classes (towards the second) or a number."""
        return self._by_feature(self._fitted.theta)

    @cached_property
    def intercept_(self) -> np.ndarray:
        """One for each row of `coef_`."""
        return _read_only(self._fitted.raw_theta()[0].copy())

    @cached_property
    def std_error_(self) -> np.ndarray | None:
        """Of `coef_`, with NaN for one held at zero or unbounded. None where they are not valid; `summary` says why."""
        errors = self._fitted.std_error
        return None if errors is None else self._by_feature(errors)

    @cached_property
    def intercept_std_error_(self) -> np.ndarray | None:
        errors = self._fitted.std_error
        return None if errors is None else _read_only(errors[0].copy())

    @cached_property
    def covariance_(self) -> np.ndarray | None:
        """Of the intercept and then `coef_`; with more than two classes, of each class's in turn.

        The square root of its diagonal gives the standard errors, so it is NaN or None where they are.
        """
        from streamlin.model.covariance import public_covariance

        covariance = public_covariance(self._fitted)
        return None if covariance is None else _read_only(covariance)

    def coefficients(self) -> pa.Table:
        """A row for each coefficient, the intercept first, with its error, test and intervals where they are valid."""
        from streamlin.reporting.coefficient_table import coefficient_table

        return coefficient_table(self._fitted)

    def _by_feature(self, values: np.ndarray) -> np.ndarray:
        return _read_only(np.ascontiguousarray(values[public_positions(self._fitted.layout)].T))

    def predict(self, data: Any, *, threshold: float | None = None, **options: Any) -> np.ndarray:
        """A label, or a number, for each row.

        Of two classes, the second is predicted where its probability (or, without one, the score) is above
        `threshold`.
        """
        scorer = scorer_of(self._fitted, threshold)
        if not scorer.classes:
            return self._gathered("predict", data, options, scorer, np.transpose)[:, 0]
        return self.classes_[self._gathered("predict", data, options, scorer, scorer.decisions)]

    def predict_proba(self, data: Any, **options: Any) -> np.ndarray:
        """A column per class, for logistic regression and LDA."""
        require_probabilities(self._fitted)
        return self._gathered("predict_proba", data, options, scorer_of(self._fitted), _probability_rows)

    def decision_function(self, data: Any, **options: Any) -> np.ndarray:
        """A score for each row, towards the second of two classes; for more classes, a column each."""
        scores = self._gathered("decision_function", data, options, scorer_of(self._fitted), np.transpose)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def transform(self, data: Any, components: int | None = None, **options: Any) -> np.ndarray:
        """Each row's Fisher coordinates, or the first `components` of them. For LDA."""
        return self._gathered("transform", data, options, projector_of(self._fitted, components), np.transpose)

    def predict_batches(
        self,
        data: Any,
        keep: str | Sequence[str] = (),
        *,
        threshold: float | None = None,
        top: int | None = None,
        explain: int | None = None,
        **options: Any,
    ) -> Iterator[pa.RecordBatch]:
        """The output of `streamlin predict` as Arrow batches, in order and in flat memory.

        `top` gives only so many classes, the likeliest first. `explain` adds so many reasons for each score.
        """
        from streamlin.scoring.top import checked_top

        try:
            kept = column_names(keep or ())
        except ValueError:
            raise UsageError(f"keep must be column names, not {keep!r}.") from None
        return self._batches(
            data,
            kept,
            scorer_of(self._fitted, threshold),
            checked_top(self._fitted, top),
            explain,
            *_parsed("predict_batches", options, self._fitted),
        )

    def _batches(
        self,
        data: Any,
        keep: Sequence[str],
        scorer: Scorer,
        top: int | None,
        explain: int | None,
        run: RunOptions,
        read: ReadOptions,
    ) -> Iterator[pa.RecordBatch]:
        from streamlin.scoring.columns import OutputColumns
        from streamlin.scoring.streaming import ProgressRelay, Scoring, cluster_for, scored

        with _opened(data, None, read, stacklevel=4) as (source, listener), cluster_for(run, source) as cluster:
            scoring, source = Scoring.of(self._fitted, scorer, source, keep, explain=explain)
            columns = OutputColumns.of_predictions(self._fitted, scoring, top)
            yield from ProgressRelay("Predicting", listener, self._fitted).follow(
                scored(scoring, columns, source, run, cluster), source
            )

    def _gathered(
        self, caller: str, data: Any, options: dict[str, Any], scorer: Scorer, shape: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """`shape` of each batch's scores, end to end."""
        from streamlin.model.row_scores import row_scores
        from streamlin.scoring.streaming import ProgressRelay, Scoring, cluster_for, plain_block, scored

        if not options and (scores := row_scores(self._fitted, scorer, data)) is not None:
            return np.ascontiguousarray(shape(scores))
        only_threads = options.keys() <= {"threads"}
        run, read = _parsed(caller, options, self._fitted)
        if only_threads and (block := plain_block(self._fitted, data)) is not None:
            return np.ascontiguousarray(shape(scorer.scores(block)))
        with _opened(data, None, read, stacklevel=5) as (source, listener), cluster_for(run, source) as cluster:
            scoring, source = Scoring.of(self._fitted, scorer, source)
            results = scored(scoring, lambda scores, _: np.ascontiguousarray(shape(scores)), source, run, cluster)
            parts = list(ProgressRelay("Predicting", listener, self._fitted).follow(results, source))
        return np.concatenate(parts) if parts else shape(np.zeros((scorer.theta.shape[1], 0)))

    def evaluate(
        self,
        data: Any,
        y: Any = None,
        *,
        target: str | None = None,
        where: str | None = None,
        threshold: float | None = None,
        top: int | None = None,
        by: str | None = None,
        held_out: bool = False,
        report: PathLike | None = None,
        **options: Any,
    ) -> dict[str, Any]:
        """What `streamlin evaluate --json` prints.

        `top` adds the accuracy of so many guesses, and `by` the figures for each value of a column or of a term such
        as "month(t)". `held_out` keeps to the rows of the model's own holdout. `report` names an HTML file of charts.
        """
        from streamlin.scoring.evaluation import evaluate

        run, read = _parsed("evaluate", options, self._fitted)
        with _opened(data, y, read, stacklevel=4) as (source, listener):
            return evaluate(
                self._fitted,
                source,
                run,
                listener,
                target=target,
                where=where,
                threshold=threshold,
                top=top,
                by=by,
                held_out=held_out,
                report=report,
            )

    def summary(self, top: int | None = 30) -> str:
        """What `streamlin show` prints: the `top` terms or features by importance, or all for None."""
        from streamlin.reporting.text import show_text

        return show_text(self._fitted, top)

    def report(self, path: PathLike, top: int | None = 60) -> None:
        """Write the page of `streamlin show --report`, which draws the `top` terms by importance, or all for None."""
        from streamlin.reporting.model_report import write_model_report

        check_writable(path)
        write_model_report(path, self._fitted, top)

    def to_dict(self) -> dict[str, Any]:
        """What `streamlin show --json` prints."""
        from streamlin.reporting.description import show_json

        return show_json(self._fitted)

    def save(self, path: PathLike) -> None:
        """Write the model's file, whole or not at all."""
        check_writable(path)
        storage.save(path, "model", self._fitted)

    def export(
        self, to: str, *, dialect: str | None = None, table: str | None = None, keep: str | Sequence[str] | None = None
    ) -> str | bytes:
        """A scorer that needs no streamlin: text for "sql" and "json", bytes for "onnx"."""
        from streamlin.exports import export

        return export(self._fitted, to, dialect=dialect, table=table, keep=keep)


def _read_only(array: np.ndarray) -> np.ndarray:
    """Predictions would not follow a change to it."""
    array.flags.writeable = False
    return array


def _probability_rows(scores: np.ndarray) -> np.ndarray:
    return probabilities(scores).T


def _parsed(caller: str, options: dict[str, Any], fitted: Fitted) -> tuple[RunOptions, ReadOptions]:
    refuse_leftovers({name: None for name in options if name.startswith("checkpoint")}, caller)
    run, read = take(RunOptions, options), take(ReadOptions, options)
    refuse_leftovers(options, caller)
    return run, replace(read, trained=fitted.design.reading, scoring=True)


class _Collector(Listener):
    def __init__(self) -> None:
        self.messages: list[str] = []

    def warn(self, message: str) -> None:
        self.messages.append(message)


@contextmanager
def _opened(data: Any, y: Any, read: ReadOptions, stacklevel: int) -> Iterator[tuple[Source, Listener]]:
    """What the listener hears is raised as warnings afterwards, at the user's own line."""
    from streamlin.sources import open_source

    collector = _Collector()
    with open_source(data, y, read=read) as source:
        yield source, collector
    for message in collector.messages:
        warnings.warn(message, StreamlinWarning, stacklevel=stacklevel)
