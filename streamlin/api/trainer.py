"""`Trainer`: a model that is fed one batch at a time."""

from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from copy import copy, deepcopy
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from streamlin import arrays, storage
from streamlin.api.functions import warn_and_wrap
from streamlin.api.model import Model
from streamlin.api.predictor import Predictor, count_rows, labels_of, probabilities_of
from streamlin.api.single_rows import (
    SAMPLE_WEIGHT,
    after_row,
    is_slow_to_settle,
    latest_positions,
    listed_if_single,
    row_block,
)
from streamlin.blocks.block import Block
from streamlin.config import with_config
from streamlin.design.design import Design
from streamlin.design.hashing import hashed_warnings, newly_hashed
from streamlin.design.layout import TooManyLevels
from streamlin.design.roles import assign_roles
from streamlin.design.written import check_references, constant_term_warnings, plain_columns
from streamlin.encoding.binding import bind, time_warnings
from streamlin.encoding.encoder import Encoder
from streamlin.encoding.padding import PaddedSource
from streamlin.encoding.row_values import Unsure, is_one_row
from streamlin.encoding.tally import Tally
from streamlin.errors import DataError, StreamlinError, UsageError
from streamlin.files import PathLike
from streamlin.learners.advice import model_advice
from streamlin.learners.bucket_values import held_for_buckets, sample_of_held, with_bucket_values
from streamlin.learners.earlier import Earlier, model_and_name
from streamlin.learners.job import check_trainable
from streamlin.learners.late_columns import can_be_null, is_wanted, joining_from, terms_of, why_left_out
from streamlin.learners.moments.learner import solve
from streamlin.learners.moments.merging import check_same_terms, design_difference
from streamlin.learners.online import solution
from streamlin.learners.online.state import Online
from streamlin.learners.rehashing import crowded_names, hashing, rehashed
from streamlin.learners.retyping import has_values, retyped, with_blank_columns
from streamlin.learners.sampling import Sample, extended, sample_rows
from streamlin.learners.terms.fitting import needs_sample, settled_design
from streamlin.learners.terms.held import HeldRows, provisional
from streamlin.learners.terms.sample import sample_of_first_rows
from streamlin.methods import METHODS, one_pass_models
from streamlin.model.fitted import Fitted
from streamlin.options import FitOptions, flag, refuse_leftovers, take
from streamlin.read_options import ReadOptions
from streamlin.runners.base import one_blas_thread
from streamlin.runners.budget import usable_memory
from streamlin.runners.mixing import Mixer, MixingOrder
from streamlin.sources import Source, is_index, open_source
from streamlin.sources.structs import parents_of
from streamlin.states.fading import aged, remembered_classes, with_blocks, with_classes
from streamlin.states.moments import Moments, TooWide
from streamlin.terms.base import Term
from streamlin.terms.building import has_auto
from streamlin.terms.primitives import Level
from streamlin.wording import counted, listed

_NAME = "The data so far"
_REFUSED = {
    "class_weight": "it needs all the labels first. Pass sample_weight instead",
    "holdout": "keep the test rows out of the batches, and give them to model().evaluate",
    "passes": "it sees each batch once. Feed the batches again for another pass",
}


@dataclass(frozen=True)
class _Learnt:
    """All that a trainer knows, and all that its file holds. Learning on a changed copy leaves this one as it is."""

    options: FitOptions
    tally: Tally
    # These three come with the first row that is used.
    design: Design | None = None
    state: Moments | Online | None = None
    blank: tuple[str, ...] = ()  # columns that have been null in every row, so that their kind is still open
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    late: tuple[str, ...] = ()  # columns that some batch has lacked, and that any other therefore may
    left_out: tuple[str, ...] = ()  # columns that cannot be used, and have been named in a warning
    sample: Sample = field(default_factory=dict)
    held: HeldRows | None = None  # while there are any, the design and the state are provisional
    hashed_rows: HeldRows | None = None  # of the first batch, to tell what its hash buckets hold
    # While rows come singly and are held: a copy that has settled on those so far, and goes on learning.
    ahead: "_Learnt | None" = None

    def __post_init__(self) -> None:
        for values in self.sample.values():
            storage.check_shape(values, sample_rows(self.sample))
        if self.state is not None:
            design, layout = self.design, self.state.layout
            if not design or (design.terms, design.hash_bits and 1 << design.hash_bits) != (
                layout.terms,
                layout.buckets,
            ):
                raise ValueError("the state does not match the design")

    @property
    def classes(self) -> Sequence[Level]:
        """Those that a model of the rows so far has."""
        if isinstance(self.state, Moments) and self.options.half_life is not None:
            return remembered_classes(self.state)
        return self.state.layout.classes if self.state else ()

    def with_late(self, names: Sequence[str]) -> "_Learnt":
        """Add columns, as if they had been null so far."""
        assert self.design and self.state
        if not names:
            return self
        state = with_blank_columns(deepcopy(self.state), names)
        design = replace(self.design, terms=state.layout.terms)
        return replace(self, design=design, state=state, blank=(*self.blank, *names), late=(*self.late, *names))

    def leaving_out(self, reasons: dict[str, str]) -> "_Learnt":
        by_reason: dict[str, list[str]] = {}
        for name, reason in reasons.items():
            by_reason.setdefault(reason, []).append(name)
        warnings = [f"Left out {listed(names)}: {reason}." for reason, names in by_reason.items()]
        return replace(self, left_out=(*self.left_out, *reasons), warnings=(*self.warnings, *warnings))

    def with_terms(self, found: Iterable[Term]) -> "_Learnt":
        """Give blank columns the terms that they have turned out to be."""
        assert self.design and self.state
        settled = {term.name: term for term in found if term.name in self.blank}
        terms = tuple(settled.get(term.name, term) for term in self.design.terms)
        if terms == self.design.terms:
            return self
        return replace(self, design=replace(self.design, terms=terms), state=retyped(deepcopy(self.state), terms))

    def with_hashed(self, names: Sequence[str]) -> "_Learnt":
        """Hash those of the terms that are not hashed yet."""
        assert self.design and self.state
        design = hashing(self.design, names, self.options) if names else self.design
        if not (new := newly_hashed(self.design, design) if names else []):
            return self
        warnings = (*self.warnings, *hashed_warnings(new, design))
        return replace(self, design=design, state=rehashed(self.state, design), warnings=warnings)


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
        self._learnt = _Learnt(chosen, Tally())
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
        trainer._learnt = _going_on(earlier)
        return trainer

    def __getstate__(self) -> dict[str, _Learnt]:
        return {"_learnt": self._learnt}

    def __repr__(self) -> str:
        return f"<streamlin.Trainer: {self._learnt.options.model}, {counted(self._learnt.tally.used, 'row')}>"

    def partial_fit(self, data: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from a batch: a table, data frame or file, X and y, or one dict. One that fails changes nothing."""
        if sample_weight is not None and self._learnt.options.weight is not None:
            raise UsageError("The weights were given twice: as the weight column, and as sample_weight.")
        batch = data, listed_if_single(data, y), listed_if_single(data, sample_weight)
        before, self._predictor, self._latest = self._learnt, None, None
        learnt, block, is_single = _after(before, batch)
        if learnt is before:
            return self
        self._learnt = learnt = replace(learnt, ahead=None) if learnt.ahead else learnt
        if is_single and is_slow_to_settle(learnt):
            # Whatever keeps these rows from making a model, `model` will say.
            with suppress(StreamlinError):
                # The copy is made afresh whenever the rows have doubled.
                if before.ahead and learnt.tally.used.bit_length() == before.tally.used.bit_length():
                    ahead, block, _ = _after(
                        before.ahead, batch, block if before.ahead.design == learnt.design else None
                    )
                else:
                    ahead = _without_held_rows(learnt)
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
            with open_source(data, read=_read_options(learnt)) as source:
                return np.zeros((1, count_rows(source)))
        if is_one_row(data):
            with suppress(Unsure):
                return self._predictor_of(learnt).row_scores(data, learnt.late)
        with open_source(data, read=replace(_read_options(learnt), scoring=True)) as source:
            # A column that has only been null would take its kind from these rows if they were learnt.
            typed = _with_blanks_typed(learnt, source)
            predictor = self._predictor_of(learnt) if typed is learnt else _predictor(typed, None)
            return predictor.scores(source, learnt.late)

    def _predictor_of(self, learnt: _Learnt) -> Predictor:
        self._predictor = self._predictor or _predictor(learnt, self._latest)
        return self._predictor

    def model(self) -> Model:
        """Return the model of the rows so far. Training can go on, and does not change it."""
        learnt = self._learnt.ahead or self._learnt
        if learnt.design is None:
            raise DataError("The trainer has no rows yet. Call partial_fit first.")
        check_trainable(_NAME, learnt.design, learnt.tally, learnt.state.layout.classes if learnt.state else ())
        with one_blas_thread():
            learnt = _settled(learnt)
            assert learnt.design and learnt.state
            check_references(learnt.state.layout)
            if isinstance(learnt.state, Online):
                fitted = solution.solve(learnt.state, learnt.tally, learnt.design)
            else:
                fitted = solve(learnt.state, learnt.tally, learnt.design, learnt.options, _NAME)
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
        merged = _merged(ours, theirs) if ours.state and theirs.state else deepcopy(theirs) if theirs.state else ours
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
    trainer._learnt = _Learnt(fitted.options, tally, fitted.design, state)
    return trainer


def _going_on(earlier: Earlier) -> _Learnt:
    options, design = earlier.options, earlier.model.design
    if options.where != earlier.model.options.where:
        raise UsageError("Trainer.from_model keeps the model's where. Filter the batches instead.")
    notes, warnings = tuple(earlier.notes), tuple(earlier.warnings)
    return _Learnt(options, earlier.tally, design, earlier.state(), notes=notes, warnings=warnings)


def _read_options(learnt: _Learnt) -> ReadOptions:
    return ReadOptions() if learnt.design is None else ReadOptions(trained=learnt.design.reading)


def _after(
    learnt: _Learnt, batch: tuple[Any, Any, Any], block: Block | None = None
) -> tuple[_Learnt, Block | None, bool]:
    """Also return the block of a dict, which may be given, and whether the data is one row that can be read again."""
    data, y, sample_weight = batch
    block = block or row_block(learnt, data, y, sample_weight)
    if block and (after := after_row(learnt, block)):
        return after, block, True
    extra = None if sample_weight is None else {SAMPLE_WEIGHT: sample_weight}
    with open_source(data, y, read=_read_options(learnt), extra=extra) as source, one_blas_thread():
        after = learnt if source.rows == 0 else _after_batch(learnt, source, weighted=extra is not None)
        return after, None, source.rows == 1 and source.repeatable


def _without_held_rows(learnt: _Learnt) -> _Learnt:
    """Return a copy of an online learner that has settled its terms and its scaling, and learnt all its rows."""
    with one_blas_thread():
        settled = _settled(learnt)
        assert isinstance(settled.state, Online)
        state = copy(settled.state)
        state.flush()
    return replace(settled, state=state)


def _predictor(learnt: _Learnt, latest: Block | None) -> Predictor:
    state = learnt.state
    if isinstance(state, Online):
        learnt = _without_held_rows(learnt) if learnt.held or state.held else learnt
        assert learnt.design and isinstance(learnt.state, Online)
        return Predictor.of_steps(learnt.design, learnt.state, latest_positions(learnt.state, latest))
    with one_blas_thread():
        learnt = _settled(learnt)
        assert learnt.design and isinstance(learnt.state, Moments)
        try:
            return Predictor.of_fit(solve(learnt.state, learnt.tally, learnt.design, learnt.options, _NAME))
        except DataError:
            if learnt.state.weight > len(learnt.classes):
                raise
            return Predictor.of_class_shares(learnt.design, with_classes(learnt.state, learnt.classes))


def _started(learnt: _Learnt, source: Source, weighted: bool) -> _Learnt:
    options = learnt.options
    roles = assign_roles(source, replace(options, weight=SAMPLE_WEIGHT) if weighted else options, screen=False)
    design = replace(roles.design, weight=None) if weighted else roles.design
    held = None
    if has_auto(options.terms_text) or any(map(needs_sample, design.terms)):
        held = HeldRows(tuple(term for term in design.terms if needs_sample(term)))
        design = provisional(design, options)
    notes, warnings = tuple(roles.notes), tuple(roles.warnings)
    told = _Learnt(options, learnt.tally, notes=notes, warnings=warnings, left_out=tuple(roles.left_out), held=held)
    return _with_empty_state(told, design)


def _with_empty_state(learnt: _Learnt, design: Design) -> _Learnt:
    options = learnt.options
    design = replace(design, separate_buckets=design.options_for(options).penalty.is_per_term)
    layout = design.empty_layout()
    state = Moments.empty(layout) if options.method.is_one_pass else Online(options, layout)
    blank = tuple(term.name for term in plain_columns(design.terms) if can_be_null(term))
    return replace(learnt, design=design, state=state, blank=blank, sample={}, hashed_rows=None)


def _held_rows(learnt: _Learnt, batches: int | None = None) -> tuple[pa.Table, bool]:
    """Return the rows of the first so many held batches, and whether any batch came with weights beside it."""
    assert learnt.held and learnt.design
    table = learnt.held.table(batches)
    if SAMPLE_WEIGHT in learnt.design.kinds() or SAMPLE_WEIGHT not in table.schema.names:
        return table, False
    weights = np.nan_to_num(arrays.floats(table[SAMPLE_WEIGHT].combine_chunks()), nan=1)
    return table.drop_columns(SAMPLE_WEIGHT).append_column(SAMPLE_WEIGHT, arrays.to_arrow(weights)), True


def _settled(learnt: _Learnt, batches: int | None = None) -> _Learnt:
    """Settle the terms on all the held rows, and learn the first so many batches of them again."""
    if learnt.held is None:
        return learnt
    assert learnt.design
    table, weighted = _held_rows(learnt)
    written = learnt.held.unsettled(learnt.design, learnt.options)
    reading = replace(written, weight=SAMPLE_WEIGHT) if weighted else written
    design = settled_design(written, sample_of_first_rows(reading, _NAME, table.to_batches()), learnt.options)
    warnings = (*hashed_warnings(newly_hashed(written, design), design), *constant_term_warnings(design.terms))
    afresh = replace(learnt, held=None, tally=Tally(), warnings=(*learnt.warnings, *warnings))
    settled = _with_empty_state(afresh, design)
    if batches != 0:
        with open_source(_held_rows(learnt, batches)[0]) as source:
            settled = _after_rows(settled, source, weighted, None)
    return replace(settled, tally=learnt.tally)


def _bound(learnt: _Learnt, source: Source, weighted: bool) -> tuple[Encoder, Source]:
    assert learnt.design and learnt.state
    reading = replace(learnt.design, weight=SAMPLE_WEIGHT) if weighted else learnt.design
    padded = PaddedSource(source, learnt.late) if learnt.late else source
    return bind(Encoder(design=reading, layout=learnt.state.layout, batch_rows=1), padded)


def _null_columns(source: Source) -> set[str]:
    return {field.name for field in source.schema if pa.types.is_null(field.type)}


def _new_names(learnt: _Learnt, source: Source, weighted: bool) -> list[str]:
    """Return the batch's columns that the options would make features, and that no earlier batch had."""
    assert learnt.design
    known = {*learnt.design.kinds(), *learnt.left_out, source.label_column}
    # A struct that is null throughout a batch looks like a column of its own.
    known |= {parent for name in learnt.design.kinds() for parent in parents_of(name)} & _null_columns(source)
    if weighted:
        known.add(SAMPLE_WEIGHT)
    names = [name for name in source.schema.names if name not in known and is_wanted(name, learnt.options)]
    if not names:
        return []
    # A known column may have come in another letter case, or in an array, which has no names of its own.
    encoder, typed = _bound(learnt, source, weighted)
    spare = set(typed.schema.names) - set(encoder.source_names.values())
    return [name for name in names if name in spare and not is_index(source.schema.field(name))]


def _with_new_columns(learnt: _Learnt, source: Source, weighted: bool) -> _Learnt:
    """Columns that first come in this batch join the features, or are named in a warning."""
    assert learnt.design
    if not (names := _new_names(learnt, source, weighted)):
        return learnt
    reasons = why_left_out(names, learnt.design, learnt.options, source)
    return learnt.leaving_out(reasons).with_late([name for name in names if name not in reasons])


def _with_blanks_typed(learnt: _Learnt, source: Source) -> _Learnt:
    """Blank columns take the kind that this batch gives them."""
    present = set(source.schema.names)
    if not learnt.design or not (names := tuple(name for name in learnt.blank if name in present)):
        return learnt
    terms, _ = terms_of(names, learnt.options, source)
    return learnt.with_terms(filter(can_be_null, terms))


def _after_batch(before: _Learnt, source: Source, weighted: bool) -> _Learnt:
    """A term that proves to have too many levels is hashed, and the batch is tried again."""
    hashed: list[str] = []
    while True:
        try:
            return _after_attempt(before, source, weighted, hashed)
        except (TooManyLevels, TooWide) as error:
            names = [name for name in crowded_names(error) if name not in hashed]
            if not (names and source.repeatable):
                raise
            hashed += names


def _after_attempt(before: _Learnt, source: Source, weighted: bool, hashed: Sequence[str]) -> _Learnt:
    if before.state:
        # The known columns must have their kinds before new ones are looked for, and new ones begin as blank.
        learnt = _with_blanks_typed(_with_new_columns(_with_blanks_typed(before, source), source, weighted), source)
    else:
        learnt = _started(before, source, weighted)
    learnt = learnt.with_hashed(hashed)
    if learnt.held is not None:
        earlier = len(learnt.held.batches)
        held = learnt.held.extended(*_bound(learnt, source, weighted))
        learnt = replace(learnt, held=held)
        if held.is_full:
            learnt = _settled(learnt, earlier).with_hashed(hashed)
    return _after_rows(learnt, source, weighted, before.state)


def _after_rows(learnt: _Learnt, source: Source, weighted: bool, kept: Moments | Online | None) -> _Learnt:
    """A batch of one buffer can only fail before the state changes. A larger one is learnt by a copy of `kept`."""
    state, tally, blank, sample = learnt.state, learnt.tally, learnt.blank, learnt.sample
    assert state
    encoder, source = _bound(learnt, source, weighted)
    warnings = tuple(dict.fromkeys((*learnt.warnings, *time_warnings(encoder.design, source))))
    if learnt.held is None and learnt.hashed_rows is None:
        learnt = replace(learnt, hashed_rows=held_for_buckets(encoder, source))
    mixed = isinstance(state, Online) and learnt.options.mixes_rows
    order = MixingOrder.of(source.splits, state.layout, mixed, learnt.options.seed + (tally.read << 64))
    with closing(Mixer(order, encoder)) as mixer:
        for buffer in mixer:
            if not buffer.last and state is kept:
                state = deepcopy(state)
            if isinstance(state, Online):
                state.room = state.room if state.room < float("inf") else usable_memory() / 4
                state.update(buffer.blocks)
            else:
                state = with_blocks(state, buffer.blocks, learnt.options.half_life)
            for block in buffer.blocks:
                sample = extended(sample, block)
            tally = tally.merge(buffer.tally)
            blank = tuple(name for name in blank if not any(has_values(block, name) for block in buffer.blocks))
    # Rows that were all skipped say too little to fix the roles and the labels' type.
    return replace(
        learnt, state=state if tally.used else None, tally=tally, blank=blank, sample=sample, warnings=warnings
    )


def _merged(ours: _Learnt, theirs: _Learnt) -> _Learnt:
    # Rows that are still held have chosen no knots, so the other trainer can learn them.
    for holding, other in ((theirs, ours), (ours, theirs)):
        if holding.held is not None:
            table, weighted = _held_rows(holding)
            with open_source(table) as source, one_blas_thread():
                return _after_batch(deepcopy(other), source, weighted)
    assert ours.design and theirs.design
    check_same_terms([ours.design, theirs.design], ours.options, "trainers")
    from_theirs = joining_from(theirs.design, ours.design, ours.left_out)
    theirs = theirs.with_late(joining_from(ours.design, theirs.design, theirs.left_out))
    ours = ours.with_late(from_theirs)
    assert ours.design and theirs.design
    ours = ours.with_terms(theirs.design.terms)
    assert ours.design
    theirs = theirs.with_terms(ours.design.terms)
    assert ours.design and theirs.design and isinstance(ours.state, Moments) and isinstance(theirs.state, Moments)
    if difference := design_difference(ours.design, theirs.design):
        raise UsageError(f"The trainers cannot be merged: {difference}.")
    state = aged(ours.state, theirs.tally.used, ours.options.half_life).merge(theirs.state.reordered(ours.design.terms))
    return replace(
        ours,
        state=state,
        blank=tuple(name for name in ours.blank if name in theirs.blank),
        warnings=tuple(dict.fromkeys((*ours.warnings, *theirs.warnings))),
        late=tuple(dict.fromkeys((*ours.late, *theirs.late))),
        left_out=tuple(dict.fromkeys((*ours.left_out, *theirs.left_out))),
        sample=max(ours.sample, theirs.sample, key=sample_rows),
    )
