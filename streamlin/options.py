"""The options of a fit, declared once for the command line, `fit`, `Trainer` and the estimators."""

import csv
import difflib
import math
import numbers
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal, Self, TypeVar

from streamlin import methods
from streamlin.errors import UsageError
from streamlin.limits import MAX_HASH_BITS
from streamlin.penalty import PER_TERM, PenaltyChoice
from streamlin.read_options import READ_OPTIONS, ReadOptions
from streamlin.rules import looks_like_rule

_INTERCEPT_ONLY = "1"
_SIZE_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}
_SIZE_UNITS |= {"ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40}
# Keywords of other libraries, whose closest spelling here would mislead.
_ELSEWHERE = {
    "sample_weight": "Put the weights in a column, and name it with weight= when fitting.",
    "C": "The penalty of a fit is alpha, which is 1 / (C × total weight).",
    "sep": "Did you mean 'delimiter'?",
    "on_bad_lines": "Did you mean 'skip_bad_rows'?",
}

Parser = Callable[[Any], Any]
Options = TypeVar("Options")


def _choice(*choices: str) -> Parser:
    def parse(value: Any) -> str:
        if value not in choices:
            raise ValueError(f"one of {', '.join(choices)}")
        return str(value)

    return parse


def _number(low: float, high: float = math.inf, *, above: bool = False, auto: bool = False) -> Parser:
    wanted = f"a number above {low:g}" if above else f"a number of at least {low:g}"
    wanted = wanted if high == math.inf else f"a number from {low:g} to {high:g}"

    def parse(value: Any) -> float | str:
        if auto and value == "auto":
            return "auto"
        try:
            number = math.nan if isinstance(value, bool) else float(value)
        except (TypeError, ValueError):
            number = math.nan
        if not (low <= number <= high and math.isfinite(number)) or (above and number == low):
            raise ValueError(wanted + ", or auto" * auto)
        return number

    return parse


def _alpha(value: Any) -> float | str:
    try:
        return PER_TERM if value == PER_TERM else _number(0, auto=True)(value)
    except ValueError:
        raise ValueError(f"a number of at least 0, or auto, or {PER_TERM}") from None


def _whole(low: int, high: int = 2**63 - 1) -> Parser:
    def parse(value: Any) -> int:
        whole = isinstance(value, numbers.Integral) or (isinstance(value, str) and value.isdecimal())
        if isinstance(value, bool) or not (whole and low <= int(value) <= high):
            raise ValueError(f"a whole number from {low}" + f" to {high}" * (high < 2**63 - 1))
        return int(value)

    return parse


def _switch(value: Any) -> bool:
    if getattr(value, "ndim", 0) or value not in (True, False):
        raise ValueError("True or False")
    return bool(value)


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError("a column's name")
    return value


def _path(value: Any) -> str:
    if not isinstance(value, str | os.PathLike):
        raise ValueError("a file's path")
    return os.fspath(value)


def _model(value: Any) -> Any:
    if not (isinstance(value, str | os.PathLike) or hasattr(value, "_fitted")):
        raise ValueError("a model, or the path of its file")
    return value


def column_names(value: Any) -> tuple[str, ...]:
    """Names from a list, or from comma-separated text in which a name with a comma is in double quotes."""
    if isinstance(value, str):
        value = [name.strip() for line in csv.reader(value.splitlines(True), skipinitialspace=True) for name in line]
    try:
        return tuple(_text(name) for name in value if name != "")
    except (TypeError, ValueError):
        raise ValueError("column names") from None


def _terms(value: Any) -> tuple[str, ...]:
    if type(value) is int and value == 1:
        value = _INTERCEPT_ONLY
    texts = tuple(value) if isinstance(value, list | tuple) else (value,)
    if not all(isinstance(text, str) and text.strip() for text in texts):
        raise ValueError("auto, or terms such as 'log(x), a:b'")
    return texts


def _rule(value: Any) -> str:
    if not (isinstance(value, str) and value.strip()):
        raise ValueError("a rule such as 'month >= 11'")
    return value


def _holdout(value: Any) -> float | str:
    try:
        fraction = float(value)
    except (TypeError, ValueError):
        if isinstance(value, str) and looks_like_rule(value):
            return value
        fraction = math.nan
    if not 0 < fraction < 1:
        raise ValueError("a fraction between 0 and 1, or a rule such as 'month >= 11'")
    return fraction


def _size(value: Any) -> int:
    match = re.fullmatch(r"(\d+\.?\d*(?:e\+?\d\d?)?) *((?:[kmgt]i?)?)b?", str(value).strip().lower())
    if not match or not float(match[1]):
        raise ValueError("a size such as 500MB or 2GB")
    return int(float(match[1]) * _SIZE_UNITS[match[2]])


def _spelling(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError("text")
    return value


def _has_header(value: Any) -> bool:
    """Not 0 or 1: header=0 is how pandas says that there is one."""
    if isinstance(value, numbers.Integral) and not isinstance(value, bool):
        raise ValueError("True or False")
    return _switch(value)


def _missing_values(value: Any) -> tuple[str, ...]:
    values = list(value) if isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping) else [value]
    if not all(isinstance(each, str | numbers.Real) for each in values):
        raise ValueError("text or a number, or a list of them")
    return tuple(map(str, values))


_READING: dict[str, Parser] = {
    "skip_rows": _whole(0),
    "header": _has_header,
    "na": _missing_values,
    "skip_bad_rows": _switch,
}


def _option(default: Any, parse: Parser, metavar: str | None, help: str) -> Any:
    """The table of methods says which of them honour an option. A switch has no metavar."""
    return field(default=default, metadata={"parse": parse, "metavar": metavar, "help": help})


def flag(name: str) -> str:
    """How the command line spells an option."""
    negated = name in ("standardize", "intercept", "shuffle", "average")
    return ("--no-" if negated else "--") + name.replace("_", "-")


def _parsed(name: str, parse: Parser, value: Any) -> Any:
    try:
        return parse(value)
    except ValueError as wanted:
        raise UsageError(f"{flag(name)} must be {wanted}, not {value!r}.") from None


def _parse_fields(options: Any) -> None:
    for option in fields(options):
        value = getattr(options, option.name)
        parsed = option.default if value is None else _parsed(option.name, option.metadata["parse"], value)
        object.__setattr__(options, option.name, parsed)


@dataclass(frozen=True, kw_only=True)
class FitOptions:
    """Everything that decides which model comes out."""

    model: str = _option(
        "logistic", lambda name: _choice(*methods.models())(name), "NAME",
        "logistic (default), lda, least-squares, perceptron; linear for a numeric target.",
    )  # fmt: skip
    solver: str = _option(
        "auto", lambda name: _choice(*methods.solvers())(name), "NAME",
        "For logistic: auto (default; newton while the Hessian is cheap, else lbfgs), newton, lbfgs, gd "
        "or sgd.",
    )  # fmt: skip
    target: str | None = _option(
        None, _text, "COLUMN|RULE",
        "What to predict: a column, or a rule such as 'delay > 15'. Default: the column named label, target, "
        "class or y, else the last column if it holds a few distinct values.",
    )  # fmt: skip
    features: tuple[str, ...] = _option((), column_names, "COLUMNS", "Use only these: names or globs, with commas.")
    exclude: tuple[str, ...] = _option((), column_names, "COLUMNS", "Leave these out.")
    categorical: tuple[str, ...] = _option((), column_names, "COLUMNS", "Treat these numbers as categories.")
    hash: tuple[str, ...] = _option((), column_names, "COLUMNS", "Hash these categories instead of listing levels.")
    hash_bits: int | None = _option(
        None, _whole(1, MAX_HASH_BITS), "N",
        "Hashed columns share 2^N features. Default: 20, or 10 for a method that holds a matrix.",
    )  # fmt: skip
    terms: tuple[str, ...] = _option(
        (), _terms, "TERMS",
        "auto finds curves, pairs and text. Or write them: 'log(x), x / y, curve(age), bins(age, 30, 65), "
        "region:product, words(text)'.",
    )  # fmt: skip
    alpha: float | Literal["auto", "per-term"] | None = _option(
        None, _alpha, "NUMBER|auto|per-term",
        "Strength of the penalty; auto validates it. Default: per-term where --terms needs it, else 1 / rows for "
        "logistic and 0 for the other models.",
    )  # fmt: skip
    l1_ratio: float = _option(0.0, _number(0, 1), "NUMBER", "Mix of the penalty, from 0 (L2, default) to 1 (L1).")
    shrinkage: float | Literal["auto"] | None = _option(
        None, _number(0, 1, auto=True), "NUMBER|auto",
        "For lda: shrink the covariance towards its diagonal, from 0 (default) to 1.",
    )  # fmt: skip
    standardize: bool = _option(True, _switch, None, "Penalise raw coefficients.")
    intercept: bool = _option(True, _switch, None, "Fit through the origin.")
    weight: str | None = _option(None, _text, "COLUMN", "Row weights: 3 counts as the row three times.")
    offset: str | None = _option(
        None, _text, "COLUMN", "For logistic and linear: add this to the score, at the fit and at scoring."
    )
    group: str | None = _option(
        None,
        _text,
        "COLUMN",
        "Such as a customer's id: rows that share it stay together in holdouts, folds and errors.",
    )
    class_weight: str | None = _option(
        None, _choice("balanced"), "balanced", "Give every class the same total weight.",
    )  # fmt: skip
    std_errors: str | None = _option(
        None, _choice("model", "robust"), "model|robust",
        "Fit without a penalty, and print errors and tests. robust is the sandwich, clustered under --group.",
    )  # fmt: skip
    nulls: str = _option(
        "impute", _choice("impute", "drop", "error"), "MODE",
        "For a null feature: impute (default; the mean, plus an indicator), drop the row, or error.",
    )  # fmt: skip
    passes: int | None = _option(None, _whole(1), "N", "Visit the rows at most N times.")
    tol: float | None = _option(
        None, _number(0, above=True), "NUMBER", "Stop within this many standard errors of the optimum."
    )
    seed: int = _option(0, _whole(0), "N", "Seed of every random choice. Default: 0.")
    learning_rate: float | None = _option(
        None, _number(0, above=True), "NUMBER",
        "For sgd, gd and perceptron: a multiple of the automatic step. Default: 1.",
    )  # fmt: skip
    shuffle: bool = _option(True, _switch, None, "For sgd and perceptron: learn in the order of the rows.")
    average: bool = _option(True, _switch, None, "For sgd and perceptron: keep the last step, not the mean.")
    half_life: float | None = _option(
        None,
        _number(1),
        "ROWS",
        "A row's weight halves after so many later rows. Logistic needs --solver sgd for this.",
    )
    where: str | None = _option(
        None, _rule, "RULE", "Use only these rows, such as \"year >= 2020 and region in ('N', 'S')\"."
    )
    holdout: float | str | None = _option(
        None, _holdout, "FRACTION|RULE", "Test on these rows and never train on them: 0.2, or 'month >= 11'."
    )

    def __post_init__(self) -> None:
        _parse_fields(self)
        if self.is_intercept_only:
            self._check_intercept_only()
        if self.std_errors is not None:
            self._check_std_errors()
        if self.half_life is not None:
            self._check_half_life()
        if self.penalty.is_per_term and (obstacle := self._obstacle_to_per_term):
            raise UsageError(f"--alpha {PER_TERM} does not apply {obstacle}.")
        for option in fields(self):
            value = getattr(self, option.name)
            if option.name == "alpha" and value == PER_TERM:
                continue
            if value != option.default and not methods.is_honoured(option.name, self.method):
                self._refuse(flag(option.name), "leave it out")
        if self.method.is_one_pass and self.passes not in (None, 1):
            self._refuse("--passes", "it always takes one pass")
        if self.method.is_online and self.penalty.by_validation:
            self._refuse("--alpha auto", "give a number, or use --model logistic with an exact solver")
        if self.l1_ratio and self.alpha is None and not self.method.penalised_by_default:
            raise UsageError(f"--l1-ratio needs --alpha: --model {self.model} has no penalty by default.")

    @property
    def method(self) -> methods.Method:
        """Standard errors need the Hessian, however costly it is."""
        return methods.method_of(self.model, "newton" if self.std_errors and self.solver == "auto" else self.solver)

    @property
    def terms_text(self) -> str:
        return ", ".join(text.strip().removesuffix(",") for text in self.terms)

    @property
    def is_intercept_only(self) -> bool:
        return self.terms_text == _INTERCEPT_ONLY

    @property
    def mixes_rows(self) -> bool:
        """Whether an online method may take the rows in another order than the data's."""
        return self.shuffle and self.half_life is None

    @property
    def error_kind(self) -> Literal["model", "robust", "clustered"]:
        """The standard errors that an unpenalised fit gives. Class weights are no counts, so they need the sandwich."""
        if self.std_errors == "model" or not (self.std_errors or self.class_weight or self.group is not None):
            return "model"
        return "robust" if self.group is None else "clustered"

    def _check_std_errors(self) -> None:
        if not methods.is_honoured("std_errors", self.method):
            self._refuse("--std-errors", "use --model logistic with --solver newton, or --model linear")
        if self.alpha or self.l1_ratio:
            penalty = "--alpha" if self.alpha else "--l1-ratio"
            raise UsageError(
                f"A penalty biases the coefficients, so --std-errors cannot go with {penalty}; leave one out."
            )
        if self.error_kind != "model" and (self.passes == 1 or self.half_life is not None):
            limit = "--passes 1" if self.half_life is None else "--half-life"
            raise UsageError(f"--std-errors robust reads the rows again, so it cannot go with {limit}; leave one out.")

    def _check_half_life(self) -> None:
        if not methods.is_honoured("half_life", self.method):
            self._refuse("--half-life", "use --solver sgd or --model lda, or put the weights in a --weight column")
        if self.class_weight:
            raise UsageError("--class-weight balances all the rows, most of which --half-life forgets; leave one out.")
        if self.passes not in (None, 1):
            raise UsageError("--half-life takes the rows once and in order, so --passes does not apply; leave one out.")

    def _check_intercept_only(self) -> None:
        for name in ("features", "categorical", "hash", "hash_bits", "shrinkage"):
            if getattr(self, name) not in (None, ()):
                raise UsageError(f"--terms 1 fits no feature, so {flag(name)} does not apply; leave one out.")
        if not self.intercept:
            raise UsageError("--terms 1 with --no-intercept leaves nothing to fit; leave one out.")
        if self.penalty.by_validation:
            raise UsageError("--terms 1 has no coefficient to penalise, so --alpha auto has nothing to choose.")
        if self.method.is_online and not self.method.fits_log_loss:
            self._refuse("--terms 1", "use --model logistic, whose intercept is the log-odds of the classes")

    @property
    def penalty(self) -> PenaltyChoice:
        """By default there is none if standard errors are asked for, or if an exact fit has nothing to penalise."""
        needs_none = self.std_errors is not None or (self.is_intercept_only and not self.method.is_online)
        return PenaltyChoice.of(0.0 if self.alpha is None and needs_none else self.alpha, self.l1_ratio, self.method)

    @property
    def _obstacle_to_per_term(self) -> str | None:
        if "per_term" not in self.method.honours:
            return f"to {self.method.name}; give a number, or use an exact method"
        if self.is_intercept_only:
            return "to --terms 1, which has no coefficient to penalise"
        if self.std_errors is not None:
            return "beside --std-errors; leave one out"
        if self.l1_ratio or self.shrinkage is not None:
            return f"beside {'--l1-ratio' if self.l1_ratio else '--shrinkage'}; leave one out"
        return None

    def preferring_per_term(self) -> Self:
        """Return these options with a penalty for each term, unless they choose another or cannot have that."""
        return self if self.alpha is not None or self._obstacle_to_per_term else replace(self, alpha="per-term")

    def _refuse(self, what: str, advice: str) -> None:
        method = f"--solver {self.solver}" if "solver" in self.method.honours else f"--model {self.model}"
        default = " (the default)" if method == "--solver auto" else ""
        raise UsageError(f"{what} does not apply to {method}{default}; {advice}.")


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """Where a job runs, and with what."""

    threads: int | None = _option(None, _whole(1), "N", "Default: the cores that this process may use.")
    memory: int | None = _option(
        None, _size, "SIZE", "Memory budget, such as 2GB. Default: half of what this process may use."
    )
    scheduler: str | None = _option(None, str, "ADDRESS", "Run on this Dask cluster.")
    workers: int | None = _option(None, _whole(1), "N", "Run on a new local Dask cluster of N processes.")
    client: Any = _option(None, lambda client: client, None, "A Dask client to run on; Python only.")  # noqa: RUF009
    checkpoint: str | None = _option(None, _path, "FILE", "Save progress here, and resume from it.")
    checkpoint_every: float | None = _option(None, _number(0), "SECONDS", "Time between checkpoints. Default: 60.")

    def __post_init__(self) -> None:
        _parse_fields(self)
        if sum(choice is not None for choice in (self.scheduler, self.workers, self.client)) > 1:
            raise UsageError("Choose one cluster: --scheduler, --workers or client=.")
        if self.checkpoint_every is not None and self.checkpoint is None:
            raise UsageError("--checkpoint-every needs --checkpoint FILE.")


@dataclass(frozen=True, kw_only=True)
class LearningOptions:
    """Where a fit goes on from, and how often it is saved on the way."""

    init: Any = _option(None, _model, "MODEL", "Go on from this model, with its options and terms.")  # noqa: RUF009
    save_every: float | None = _option(
        None, _number(0, above=True), "SECONDS", "On a stream, rewrite the model file this often."
    )

    def __post_init__(self) -> None:
        _parse_fields(self)


OPTION_GROUPS = (FitOptions, RunOptions, LearningOptions)
# The options of a fit that `compare` takes, since all its models honour them.
COMPARE_OPTIONS = (
    "target", "features", "terms", "exclude", "categorical", "hash", "hash_bits", "weight", "class_weight", "nulls",
    "seed", "where", "holdout", "group",
)  # fmt: skip
# These act when the moments are solved, so `merge` may choose them anew.
SOLVE_OPTIONS = ("model", "alpha", "l1_ratio", "shrinkage", "standardize", "intercept")


def option_parsers() -> dict[str, Parser]:
    """Return, for every option, the function that checks its value and raises ValueError with what is wanted."""
    declared = {option.name: option.metadata["parse"] for kind in OPTION_GROUPS for option in fields(kind)}
    return declared | {name: _READING.get(name, _spelling) for name in READ_OPTIONS}


def take(kind: type[Options], keywords: dict[str, Any]) -> Options:
    """Build one group of options from the keywords that belong to it, and remove those."""
    names = [option.name for option in fields(kind) if option.compare]  # type: ignore[arg-type]
    given = {name: value for name in names if (value := keywords.pop(name, None)) is not None}
    if kind is ReadOptions:
        for name, value in given.items():
            given[name] = _parsed(name, _READING.get(name, _spelling), value)
    options = kind(**given)
    if isinstance(options, FitOptions) and "features" in given:
        require_features(options.features)
    return options


def require_features(given: str | tuple[str, ...] | None) -> None:
    """An empty list, as from an unset variable, must not quietly mean every column."""
    if given is not None and not column_names(given):
        raise UsageError("--features names no column. Leave it out to use them all.")


def refuse_leftovers(keywords: Mapping[str, Any], caller: str) -> None:
    known = [*option_parsers(), "config"]
    for name in keywords:
        close = [] if name in known else difflib.get_close_matches(name, known, 1)
        if name in _ELSEWHERE:
            raise UsageError(f"{caller} takes no option {name!r}. {_ELSEWHERE[name]}")
        raise UsageError(f"{caller} takes no option {name!r}." + "".join(f" Did you mean {c!r}?" for c in close))
