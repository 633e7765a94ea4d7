"""What a learner works with: the data, the options, and the means to scan."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

from streamlin.design.design import Design, column_of
from streamlin.design.filtering import NoRowMatches
from streamlin.design.row_columns import check_offset_fits
from streamlin.encoding.encoder import Encoder
from streamlin.encoding.tally import Tally
from streamlin.errors import DataError
from streamlin.learners.earlier import Earlier
from streamlin.listener import Listener
from streamlin.options import FitOptions
from streamlin.runners.base import Runner
from streamlin.runners.budget import Needs
from streamlin.runners.checkpoint import Checkpoint
from streamlin.runners.scan import Scan, Scanned
from streamlin.sources import Source, spool
from streamlin.states.base import State
from streamlin.terms.primitives import Level
from streamlin.wording import counted

# The key under which checkpoints keep the design once its terms are settled.
SETTLED_DESIGN = "design"


@dataclass(kw_only=True)
class Job:
    source: Source
    encoder: Encoder
    options: FitOptions
    runner: Runner
    checkpoint: Checkpoint
    listener: Listener
    cleanup: ExitStack
    warnings: list[str] = field(default_factory=list)
    earlier: Earlier | None = None  # of --init
    is_live: bool = False  # it learns each row of a stream as it arrives

    @property
    def design(self) -> Design:
        return self.encoder.design

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)
            self.listener.warn(message)

    def scan(self, activity: str, start: Callable[[], State], encoder: Encoder | None = None) -> Scanned:
        """Make one pass. Each needs its own `activity`, and its outcome belongs in the checkpoint before the next."""
        scan = Scan(encoder or self.encoder, start)
        return self.runner.scan(self.source, scan, activity, self.listener, self.checkpoint)

    def needs(self) -> Needs:
        """Return the memory that reading and encoding take, apart from any learner's."""
        return Needs.of(self.source, self.encoder)

    def repeatable(self) -> "Job":
        """Return a job that can read its rows again: text or a stream is first copied to a temporary Arrow file."""
        if self.source.repeatable and not (self.source.parsed and self.runner.can_read_spool()):
            return self
        self.listener.begin("Reading", self.source.rows)
        copy = self.cleanup.enter_context(spool(self.source, self.encoder.inputs, self.listener.advance))
        return replace(self, source=copy)

    @property
    def rereads(self) -> bool:
        """Whether the fit reads rows again or out of their order, and so works on the result of `repeatable`."""
        options, source = self.options, self.source
        if self.design.holdout is not None or options.class_weight or (options.passes or 1) > 1:
            return True
        if self.design.reading.skip_bad_rows and not (source.repeatable or self.is_live):
            return True
        if options.method.is_online:
            return options.mixes_rows and source.parsed and source.repeatable
        return not options.method.is_one_pass


def check_trainable(name: str, design: Design, tally: Tally, classes: Sequence[Level]) -> None:
    """Refuse data that leaves nothing to learn. `name` is the data's."""
    if not tally.read:
        raise DataError(f"{name} has no rows.")
    if design.where is not None and tally.filtered == tally.read:
        raise NoRowMatches.of(name, design.where)
    if not tally.used:
        reasons = {
            f"no value in {column_of(design.target)!r}": tally.unlabelled,
            "a null feature (--nulls drop)": tally.incomplete,
            "weight 0": tally.weightless,
            "a place in the holdout": tally.other_side,
        }
        why = ", ".join(f"{counted(rows, 'row')} with {reason}" for reason, rows in reasons.items() if rows)
        raise DataError(f"{name} has no row to train on: it has {why}.")
    check_offset_fits(design.offset, classes, name)
    if len(classes) < 2 and not design.numeric_target:
        raise DataError(
            f"{name}: the target {str(design.target)!r} has one class only, {classes[0]!r}, in the "
            f"{counted(tally.used, 'row')} used. A classifier needs two or more; see --target."
        )
