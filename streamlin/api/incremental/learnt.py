"""All that a trainer knows."""

from collections.abc import Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace

from streamlin import storage
from streamlin.design.design import Design
from streamlin.design.hashing import hashed_warnings, newly_hashed
from streamlin.design.written import plain_columns
from streamlin.encoding.tally import Tally
from streamlin.errors import UsageError
from streamlin.learners.earlier import Earlier
from streamlin.learners.late_columns import can_be_null
from streamlin.learners.online.state import Online
from streamlin.learners.rehashing import hashing, rehashed
from streamlin.learners.retyping import retyped, with_blank_columns
from streamlin.learners.sampling import Sample, sample_rows
from streamlin.learners.terms.held import HeldRows
from streamlin.options import FitOptions
from streamlin.read_options import ReadOptions
from streamlin.states.fading import remembered_classes
from streamlin.states.moments import Moments
from streamlin.terms.base import Term
from streamlin.terms.primitives import Level
from streamlin.wording import listed

DATA_NAME = "The data so far"


@dataclass(frozen=True)
class Learnt:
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
    ahead: "Learnt | None" = None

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

    def with_late(self, names: Sequence[str]) -> "Learnt":
        """Add columns, as if they had been null so far."""
        assert self.design and self.state
        if not names:
            return self
        state = with_blank_columns(deepcopy(self.state), names)
        design = replace(self.design, terms=state.layout.terms)
        return replace(self, design=design, state=state, blank=(*self.blank, *names), late=(*self.late, *names))

    def leaving_out(self, reasons: dict[str, str]) -> "Learnt":
        by_reason: dict[str, list[str]] = {}
        for name, reason in reasons.items():
            by_reason.setdefault(reason, []).append(name)
        warnings = [f"Left out {listed(names)}: {reason}." for reason, names in by_reason.items()]
        return replace(self, left_out=(*self.left_out, *reasons), warnings=(*self.warnings, *warnings))

    def with_terms(self, found: Iterable[Term]) -> "Learnt":
        """Give blank columns the terms that they have turned out to be."""
        assert self.design and self.state
        settled = {term.name: term for term in found if term.name in self.blank}
        terms = tuple(settled.get(term.name, term) for term in self.design.terms)
        if terms == self.design.terms:
            return self
        return replace(self, design=replace(self.design, terms=terms), state=retyped(deepcopy(self.state), terms))

    def with_hashed(self, names: Sequence[str]) -> "Learnt":
        """Hash those of the terms that are not hashed yet."""
        assert self.design and self.state
        design = hashing(self.design, names, self.options) if names else self.design
        if not (new := newly_hashed(self.design, design) if names else []):
            return self
        warnings = (*self.warnings, *hashed_warnings(new, design))
        return replace(self, design=design, state=rehashed(self.state, design), warnings=warnings)


def going_on(earlier: Earlier) -> Learnt:
    options, design = earlier.options, earlier.model.design
    if options.where != earlier.model.options.where:
        raise UsageError("Trainer.from_model keeps the model's where. Filter the batches instead.")
    notes, warnings = tuple(earlier.notes), tuple(earlier.warnings)
    return Learnt(options, earlier.tally, design, earlier.state(), notes=notes, warnings=warnings)


def read_options(learnt: Learnt) -> ReadOptions:
    return ReadOptions() if learnt.design is None else ReadOptions(trained=learnt.design.reading)


def with_empty_state(learnt: Learnt, design: Design) -> Learnt:
    options = learnt.options
    design = replace(design, separate_buckets=design.options_for(options).penalty.is_per_term)
    layout = design.empty_layout()
    state = Moments.empty(layout) if options.method.is_one_pass else Online(options, layout)
    blank = tuple(term.name for term in plain_columns(design.terms) if can_be_null(term))
    return replace(learnt, design=design, state=state, blank=blank, sample={}, hashed_rows=None)
