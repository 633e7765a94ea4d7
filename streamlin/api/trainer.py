"""`Trainer`: a model that is fed one batch at a time."""

from contextlib import suppress
from copy import deepcopy
from dataclasses import fields, replace
from typing import Any, Self

import numpy as np

from streamlin import storage
from streamlin.api.functions import warn_and_wrap
from streamlin.api.incremental.batches import after_data, with_settled_terms, without_held_rows
from streamlin.api.incremental.columns import with_blanks_typed
from streamlin.api.incremental.learnt import DATA_NAME, Learnt, going_on, read_options
from streamlin.api.incremental.merging import merge_learnt
from streamlin.api.incremental.predictor import Predictor, count_rows, labels_of, probabilities_of
from streamlin.api.incremental.single_rows import (
    is_slow_to_settle,
    latest_positions,
    listed_if_single,
)
from streamlin.api.model import Model
from streamlin.blocks.block import Block
from streamlin.config import with_config
from streamlin.design.written import check_references
from streamlin.encoding.row_values import Unsure, is_one_row
from streamlin.encoding.tally import Tally
from streamlin.errors import DataError, StreamlinError, UsageError
from streamlin.files import PathLike
from streamlin.learners.advice import model_advice
from streamlin.learners.bucket_values import sample_of_held, with_bucket_values
from streamlin.learners.earlier import Earlier, model_and_name
from streamlin.learners.job import check_trainable
from streamlin.learners.moments.learner import solve
from streamlin.learners.online import solution
from streamlin.learners.online.state import Online
from streamlin.methods import METHODS, one_pass_models
from streamlin.model.fitted import Fitted
from streamlin.options import FitOptions, flag, refuse_leftovers, take
from streamlin.runners.base import one_blas_thread
from streamlin.sources import open_source
from streamlin.states.fading import with_classes
from streamlin.states.moments import Moments
from streamlin.wording import counted, listed

_REFUSED = {
    "class_weight": "it needs all the labels first. Pass sample_weight instead",
    "holdout": "keep the test rows out of the batches, and give them to model().evaluate",
    "passes": "it sees each batch once. Feed the batches again for another pass",
}


class Trainer:
    """Learns from batches as they come. The keywords are those of `fit` that need no second look at the rows.

    `lda`, `least-squares` and `linear` give exactly the model of all the rows so far. `logistic` (by SGD)
    and `perceptron` take a step for each row, so they depend on the order of the batches.

    Knots, and whatever else `terms` takes from the data, come from the first 10,000 rows, which are held until then.
    """

    # These only save time, and hold until the next row is learnt.
    _predictor: Predictor | None = None
    _latest: Block | None = None  # the last row, if it came as a dict

    def __init__(self, **options: Any) -> None:
        options = with_config(options, "Trainer", accepted=[option.name for option in fields(FitOptions)])
        # A model that is no key of the table has a choice of solvers.
        if options.get("model") not in list(METHODS) and options.get("solver") in (None, "auto"):
            options["solver"] = "sgd"
        for name, reason in _REFUSED.items():
            if options.get(name) is not None:
                raise UsageError(f"Trainer cannot honour {name}: {reason}.")
        chosen = take(FitOptions, options)
        if not (chosen.method.is_one_pass or chosen.method.is_online):
            raise UsageError(
                f"Trainer fits logistic regression by SGD, as solver={chosen.solver!r} reads the "
                "rows more than once. Give streamlin.fit the batches, or a function that returns them."
            )
        if chosen.penalty.by_validation:
            raise UsageError("Trainer cannot honour alpha='auto'. Give a number, or use streamlin.fit.")
        if chosen.std_errors == "robust":
            raise UsageError("Trainer sees each batch once, so its std_errors can only be 'model'. Use streamlin.fit.")
        self._learnt = Learnt(chosen, Tally())
        refuse_leftovers(options, "Trainer")

    @classmethod
    def from_model(cls, model: Model | PathLike, **options: Any) -> Self:
        """Go on from a model or its file, with its options and terms. The model does not change.

        The keywords are those that `fit` lets change under `init`, such as `half_life`. An exact logistic model goes
        on by SGD.
        """
        fitted, name = model_and_name(model)
        by_steps = {"solver": "sgd"} if "solver" in fitted.options.method.honours else {}
        if fitted.options.class_weight:
            raise UsageError(f"Trainer cannot honour the model's class_weight: {_REFUSED['class_weight']}.")
        # These two say how one fit read its rows, and are no part of the model.
        plain = replace(
            fitted,
            design=replace(fitted.design, holdout=None),
            options=replace(fitted.options, holdout=None, passes=None),
        )
        options = by_steps | options
        earlier = Earlier.of(plain, name, options)
        refuse_leftovers(options, "Trainer.from_model")
        given = {each.name: getattr(earlier.options, each.name) for each in fields(FitOptions)}
        trainer = cls(**given | {"features": earlier.options.features or None, "terms": earlier.options.terms or None})
        trainer._learnt = going_on(earlier)
        return trainer

    def __getstate__(self) -> dict[str, Learnt]:
        return {"_learnt": self._learnt}

    def __repr__(self) -> str:
        return f"<streamlin.Trainer: {self._learnt.options.model}, {counted(self._learnt.tally.used, 'row')}>"

    def partial_fit(self, data: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from a batch: a table, data frame or file, X and y, or one dict. One that fails changes nothing."""
        if sample_weight is not None and self._learnt.options.weight is not None:
            raise UsageError("The weights were given twice: as the weight column, and as sample_weight.")
        batch = data, listed_if_single(data, y), listed_if_single(data, sample_weight)
        before, self._predictor, self._latest = self._learnt, None, None
        learnt, block, is_single = after_data(before, batch)
        if learnt is before:
            return self
        self._learnt = learnt = replace(learnt, ahead=None) if learnt.ahead else learnt
        if is_single and is_slow_to_settle(learnt):
            # Whatever keeps these rows from making a model, `model` will say.
            with suppress(StreamlinError):
                # The copy is made afresh whenever the rows have doubled.
                if before.ahead and learnt.tally.used.bit_length() == before.tally.used.bit_length():
                    ahead, block, _ = after_data(
                        before.ahead, batch, block if before.ahead.design == learnt.design else None
                    )
                else:
                    ahead = without_held_rows(learnt)
                self._learnt = replace(learnt, ahead=ahead)
        self._latest = block
        return self

    @property
    def classes_(self) -> np.ndarray:
        """The labels so far, sorted. They name the columns of `predict_proba`."""
        classes = sorted(self._learnt.classes)
        return np.array(classes, dtype=object if classes and isinstance(classes[0], str) else None)

    def predict(self, data: Any) -> np.ndarray:
        """What `model().predict` would give. Before any row that is None, or 0 for a `linear` model."""
        scores = self._scores(data)
        if self._learnt.options.method.has_numeric_target:
            return scores[0]
        return labels_of(scores, self.classes_)

    def predict_proba(self, data: Any) -> np.ndarray:
        """What `model().predict_proba` would give: a column for each of `classes_`, however few they are so far."""
        options = self._learnt.options
        if options.method.output != "probabilities":
            raise UsageError(f"A {options.model} model has no probabilities: {options.method.why_no_probabilities}.")
        return probabilities_of(self._scores(data), len(self._learnt.classes))

    def _scores(self, data: Any) -> np.ndarray:
        learnt = self._learnt.ahead or self._learnt
        if not (learnt.design and learnt.state) or len(learnt.classes) == 1:
            with open_source(data, read=read_options(learnt)) as source:
                return np.zeros((1, count_rows(source)))
        if is_one_row(data):
            with suppress(Unsure):
                return self._predictor_of(learnt).row_scores(data, learnt.late)
        with open_source(data, read=replace(read_options(learnt), scoring=True)) as source:
            # A column that has only been null would take its kind from these rows if they were learnt.
            typed = with_blanks_typed(learnt, source)
            predictor = self._predictor_of(learnt) if typed is learnt else _predictor(typed, None)
            return predictor.scores(source, learnt.late)

    def _predictor_of(self, learnt: Learnt) -> Predictor:
        self._predictor = self._predictor or _predictor(learnt, self._latest)
        return self._predictor

    def model(self) -> Model:
        """Return the model of the rows so far. Training can go on, and does not change it."""
        learnt = self._learnt.ahead or self._learnt
        if learnt.design is None:
            raise DataError("The trainer has no rows yet. Call partial_fit first.")
        check_trainable(DATA_NAME, learnt.design, learnt.tally, learnt.state.layout.classes if learnt.state else ())
        with one_blas_thread():
            learnt = with_settled_terms(learnt)
            assert learnt.design and learnt.state
            check_references(learnt.state.layout)
            if isinstance(learnt.state, Online):
                fitted = solution.solve(learnt.state, learnt.tally, learnt.design)
            else:
                fitted = solve(learnt.state, learnt.tally, learnt.design, learnt.options, DATA_NAME)
            fitted = with_bucket_values(fitted, sample_of_held(learnt.hashed_rows, learnt.design))
        warnings = (*learnt.warnings, *model_advice(fitted, learnt.sample), *fitted.report.warnings)
        notes = [*learnt.notes, *fitted.report.notes]
        if learnt.late:
            notes.append(f"Absent from some batches, and counted as null there: {listed(learnt.late)}.")
        report = replace(fitted.report, notes=tuple(notes), warnings=tuple(dict.fromkeys(warnings)))
        return warn_and_wrap(replace(fitted, report=report))

    def merge(self, other: "Trainer") -> Self:
        """Take in, exactly, the rows that another trainer has seen. The other is unchanged."""
        if not isinstance(other, Trainer):
            raise UsageError(f"A Trainer merges with another Trainer, not with a {type(other).__name__}.")
        ours, theirs = self._learnt, other._learnt
        for options in (ours.options, theirs.options):
            if not options.method.is_one_pass:
                raise UsageError(
                    f"A {options.model} trainer cannot be merged: its steps depend on the order of the rows, "
                    f"so no merge gives the model of both. Feed one trainer, or use {', '.join(one_pass_models())}."
                )
        names = [each.name for each in fields(FitOptions) if each.name != "seed"]
        if differing := [flag(n) for n in names if getattr(ours.options, n) != getattr(theirs.options, n)]:
            raise UsageError(f"The trainers cannot be merged: they differ in {', '.join(differing)}.")
        merged = (
            merge_learnt(ours, theirs) if ours.state and theirs.state else deepcopy(theirs) if theirs.state else ours
        )
        self._learnt = replace(merged, options=ours.options, tally=ours.tally.merge(theirs.tally))
        self._predictor = None
        return self

    def save(self, path: PathLike) -> None:
        storage.save(path, "trainer", self._learnt)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Open a saved trainer, which goes on as if it had never stopped. No code in the file is ever run."""
        trainer = cls()
        trainer._learnt = storage.load(path, "trainer")
        return trainer


def continuing(fitted: Fitted, state: Moments | Online) -> Trainer:
    """Return a trainer that goes on from a fit, given the state that the fit ended in."""
    trainer, tally = Trainer(), replace(fitted.report.tally(), other_side=0, filtered=0)
    trainer._learnt = Learnt(fitted.options, tally, fitted.design, state)
    return trainer


def _predictor(learnt: Learnt, latest: Block | None) -> Predictor:
    state = learnt.state
    if isinstance(state, Online):
        learnt = without_held_rows(learnt) if learnt.held or state.held else learnt
        assert learnt.design and isinstance(learnt.state, Online)
        return Predictor.of_steps(learnt.design, learnt.state, latest_positions(learnt.state, latest))
    with one_blas_thread():
        learnt = with_settled_terms(learnt)
        assert learnt.design and isinstance(learnt.state, Moments)
        try:
            return Predictor.of_fit(solve(learnt.state, learnt.tally, learnt.design, learnt.options, DATA_NAME))
        except DataError:
            if learnt.state.weight > len(learnt.classes):
                raise
            return Predictor.of_class_shares(learnt.design, with_classes(learnt.state, learnt.classes))
