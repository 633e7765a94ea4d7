"""The model that a fit or a trainer goes on from, and the options that go with it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any, Self

from streamlin import storage
from streamlin.design.design import Design
from streamlin.design.written import check_references_can_be_held
from streamlin.encoding.tally import Tally
from streamlin.errors import DataError, UsageError
from streamlin.methods import is_honoured, method_of
from streamlin.model.fitted import Fitted
from streamlin.options import FitOptions, flag, option_parsers
from streamlin.penalty import PER_TERM
from streamlin.states.moments import Moments
from streamlin.wording import counted

if TYPE_CHECKING:
    from streamlin.learners.online.state import Online

# These say what a model's features and coefficients mean, so its rows and the new ones must agree in them.
_FIXED = (
    "model", "target", "features", "exclude", "categorical", "hash", "hash_bits", "terms", "nulls", "weight", "offset",
    "group", "class_weight", "standardize", "intercept",
)  # fmt: skip
# Steps have been taken under their penalty, where the other methods apply theirs afresh.
_FIXED_FOR_STEPS = ("alpha", "l1_ratio")


@dataclass(frozen=True)
class Earlier:
    model: Fitted
    name: str
    options: FitOptions  # for going on

    @classmethod
    def of(cls, model: Fitted, name: str, keywords: dict[str, Any]) -> Self:
        """The options of a fit are taken out of `keywords`."""
        found = {each.name: keywords.pop(each.name, None) for each in fields(FitOptions)}
        options = _options(model, name, {option: value for option, value in found.items() if value is not None})
        check_references_can_be_held(model.design.terms, options)
        return cls(model, name, options)

    @property
    def is_first_format(self) -> bool:
        return self.model.means is None

    @property
    def adds_rows(self) -> bool:
        """Whether its rows still count. Otherwise it is only a start."""
        return self.options.method.is_one_pass or self.options.method.is_online

    @property
    def tally(self) -> Tally:
        report = self.model.report
        return report.tally()

    def state(self, design: Design | None = None) -> "Moments | Online":
        """Return a state that holds the model's rows. `design` may hash more terms than the model's own."""
        from streamlin.learners.rehashing import rehashed

        return rehashed(self._own_state(), design or self.model.design)

    def _own_state(self) -> "Moments | Online":
        """Learning on it does not change the model."""
        from streamlin.learners.online.resuming import resumed

        if (moments := self.model.moments) is not None:
            return moments.about(moments.centre, moments.layout)
        try:
            return resumed(self.model, self.options)
        except (ValueError, TypeError, LookupError) as error:
            raise DataError(f"The steps in {self.name} are damaged ({error}), so it cannot go on.") from error

    @property
    def notes(self) -> list[str]:
        if not self.adds_rows:
            return [f"Started from {self.name}, and fitted these rows alone."]
        notes = [f"Went on from {self.name}, which had {counted(self.model.report.rows, 'row')}."]
        if self.model.options.penalty.by_validation and self.options.alpha == self.model.report.alpha:
            notes.append(f"Kept --alpha {self.options.alpha:g}, which validation chose for that model.")
        return notes

    @property
    def warnings(self) -> list[str]:
        if self.model.steps is not None or not self.options.method.is_online:
            return []
        why = "was saved by streamlin 1.0.0" if self.model.options.method.is_online else "was fitted exactly"
        return [
            f"Since {self.name} {why}, it holds no step sizes or running averages. Its coefficients carry over, "
            "and the rest is estimated from its number of rows."
        ]


def model_and_name(init: Any) -> tuple[Fitted, str]:
    """Open a model's file, or take what a public `Model` holds."""
    if isinstance(init, str | os.PathLike):
        return storage.load(init, "model"), os.fspath(init)
    if not isinstance(model := getattr(init, "_fitted", None), Fitted):
        raise UsageError(f"A model or its file is needed to go on from, not a {type(init).__name__}.")
    return model, "the earlier model"


def _options(model: Fitted, name: str, given: Mapping[str, Any]) -> FitOptions:
    own, parsers = model.options, option_parsers()
    try:
        given = {option: parsers[option](value) for option, value in given.items()}
    except ValueError:
        replace(own, **given)  # for its message
        raise
    method = own.method
    if "solver" in method.honours:
        method = method_of(own.model, given.get("solver", own.solver))
    keeps_steps = method.is_online and own.method.is_online
    # What the model found for itself may be spelt out.
    found = {"target": str(model.design.target), "hash_bits": model.design.hash_bits}
    fixed = [option for option in (*_FIXED, *_FIXED_FOR_STEPS * keeps_steps) if option in given]
    for option in fixed:
        if given[option] not in (getattr(own, option), found.get(option)):
            had = found.get(option) or getattr(own, option)
            how = f"without {flag(option)}" if had is True or had in (None, ()) else f"with {_spelt(option, had)}"
            raise UsageError(
                f"{_spelt(option, given[option])} contradicts {name}, which was fitted {how}. "
                "Leave it out to go on from that model, or fit a new one."
            )
    if own.class_weight and method.is_one_pass:
        raise UsageError(
            f"No rows can be added to {name}: its --class-weight holds for its own rows only. Fit all the rows at once."
        )
    if given.get("std_errors") == "robust" and "std_errors" in method.honours and method.is_one_pass:
        raise UsageError(
            f"--std-errors robust reads all the rows again, and {name} keeps only their sums. "
            "Give --std-errors model, or fit all the rows at once."
        )
    kept = {each.name: getattr(own, each.name) for each in fields(own) if is_honoured(each.name, method)}
    kept["terms"] = own.terms or None
    if given.get("alpha") or given.get("l1_ratio"):
        kept["std_errors"] = None
    if method.family != own.method.family:
        kept["passes"] = None
    if own.penalty.is_per_term:
        # LDA takes no other alpha, and SGD not this one.
        kept["alpha"] = None if method.is_online or given.get("shrinkage") is not None else PER_TERM
    if given.get("std_errors") and "alpha" not in given:
        # It means no penalty, as in a new fit.
        kept["alpha"] = kept["l1_ratio"] = None
    elif method.is_one_pass or method.is_online:
        if given.get("alpha") == "auto" and not own.penalty.by_validation:
            raise UsageError(f"--alpha auto needs the folds, which {name} does not keep. Give --alpha a number.")
        if own.penalty.by_validation and given.get("alpha", "auto") == "auto":
            given = {**given, "alpha": model.report.alpha}
    return FitOptions(**kept | {option: value for option, value in given.items() if option not in fixed})


def _spelt(option: str, value: Any) -> str:
    if isinstance(value, bool):
        return f"{option}=True" if value else flag(option)
    return f"{flag(option)} {', '.join(value) if isinstance(value, tuple) else value!r}"
