"""From a schema, the first rows and the options to a design: which columns are features, of what kind."""

import difflib
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cache, cached_property

import numpy as np
import pyarrow as pa

from streamlin import arrays
from streamlin.arrays import kind_of
from streamlin.design.codes import are_coded_labels, are_codes, with_codes_as_text
from streamlin.design.design import Design, column_of
from streamlin.design.head import JUDGED_ROWS, Head
from streamlin.design.layout import columns_of
from streamlin.design.targets import check_target, find_target, rule_for
from streamlin.design.written import combined
from streamlin.errors import DataError, UsageError
from streamlin.limits import MAX_LEVELS
from streamlin.options import FitOptions
from streamlin.read_options import Reading
from streamlin.rules import Rule
from streamlin.sources import SPARSE_TYPE, SPARSE_WIDTH_KEY, Source, is_index
from streamlin.terms import Term, usual_term
from streamlin.terms.building import written_terms
from streamlin.terms.primitives import Cells, Column, Levels, LevelType
from streamlin.wording import listed

_HASH_BITS, _MATRIX_HASH_BITS = 20, 10


@dataclass(frozen=True)
class Roles:
    design: Design
    source: Source  # reads each column as the design needs it
    left_out: dict[str, str]  # column: why, for those that the user did not exclude
    guessed_target: bool
    auto_hashed: tuple[str, ...]
    target_warning: str | None = None

    @cached_property
    def notes(self) -> list[str]:
        guess = [f"Target: {self.design.target!r}, the last column. Choose another with --target."]
        return guess * self.guessed_target

    @cached_property
    def warnings(self) -> list[str]:
        by_reason: dict[str, list[str]] = {}
        for name, reason in self.left_out.items():
            by_reason.setdefault(reason, []).append(name)
        messages = [f"Left out {listed(names)}: {reason}." for reason, names in by_reason.items()]
        if self.auto_hashed:
            messages.append(
                f"Hashed {listed(self.auto_hashed)} into 2^{self.design.hash_bits} features, for having "
                f"more than {MAX_LEVELS:,} levels. See --hash-bits."
            )
        return [self.target_warning, *messages] if self.target_warning else messages

    def hashing(self, crowded: Sequence[str], options: FitOptions) -> "Roles":
        """These roles, with the categories hashed that turned out to have too many levels."""
        terms = _with_hashed(self.design.terms, crowded)
        design = replace(self.design, terms=terms, hash_bits=_hash_bits(terms, options))
        return replace(self, design=design, auto_hashed=(*self.auto_hashed, *crowded))


def _with_hashed(terms: Sequence[Term], names: Collection[str]) -> tuple[Term, ...]:
    return tuple((term.hashed() or term) if term.name in names else term for term in terms)


def _hash_bits(terms: Sequence[Term], options: FitOptions) -> int:
    if not any(term.is_hashed for term in terms):
        return 0
    return options.hash_bits or (_MATRIX_HASH_BITS if options.method.holds_matrix else _HASH_BITS)


def no_such_column(name: str, names: Sequence[str], where: str, option: str) -> DataError:
    folded = {other.lower(): other for other in names}
    close = difflib.get_close_matches(name.lower(), folded, 1)
    advice = f"Did you mean {folded[close[0]]!r}?" if close else f"It has {listed(names, 20)}."
    if option == "--features" and re.search(r"\w\(|[:*/]", name):
        advice = f"To build features, use --terms. {advice}"
    return DataError(f"{where} has no column {name!r} ({option}). {advice}")


def find_column(name: str, source: Source, option: str) -> str:
    """The column of that name, or the only one that differs from it in letter case alone."""
    names = source.schema.names
    alike = [name] if name in names else [other for other in names if other.lower() == name.lower()]
    if len(alike) != 1:
        raise no_such_column(name, names, source.name, option)
    return alike[0]


def matching(patterns: Iterable[str], source: Source, option: str) -> dict[str, bool]:
    """The columns that names or globs choose, each with whether it was named outright."""
    names, known = source.schema.names, set(source.schema.names)
    chosen: dict[str, bool] = {}
    for pattern in patterns:
        found = [] if pattern in known else [name for name in names if fnmatchcase(name, pattern)]
        for name in found:
            chosen.setdefault(name, False)
        if not found:
            chosen[pattern if pattern in known else find_column(pattern, source, option)] = True
    return chosen


def assign_roles(source: Source, options: FitOptions, judge: bool = True) -> Roles:
    """`judge` lets the first rows decide what to leave out or hash."""
    if source.parsed and len(source.schema) == 1:
        raise DataError(
            f"{source.name} reads as one column, so it has no column to use as a feature. If its cells are "
            "separated, say by what with --delimiter, such as --delimiter space."
        )
    named = matching(options.categorical, source, "--categorical") | matching(options.hash, source, "--hash")
    named |= {c.name: True for c in columns_of(_written_terms(source, options)) if c.kind == "category"}
    source = with_codes_as_text(source, [name for name in named if name != options.weight], are_codes)
    weight = None if options.weight is None else find_column(options.weight, source, "--weight")
    if weight is not None and kind_of(source.schema.field(weight).type) not in ("number", "bool"):
        raise DataError(f"{source.name}: the --weight column {weight!r} does not hold numbers.")
    excluded = matching(options.exclude, source, "--exclude")
    target, guessed = find_target(
        source, options, {*excluded, weight}, lambda name: find_column(name, source, "--target")
    )
    if (
        isinstance(target, str)
        and not options.method.has_numeric_target
        and source.schema.field(target).type == pa.float64()
    ):
        source = with_codes_as_text(source, [target], are_coded_labels)
    holdout: float | Rule | None = None if isinstance(options.holdout, str) else options.holdout
    if isinstance(options.holdout, str):
        holdout = rule_for(options.holdout, source, lambda name: find_column(name, source, "--holdout"))
    terms, left_out, auto_hashed = choose_features(source, options, {column_of(target), weight}, judge)
    if options.terms:
        terms, auto_hashed = _with_written(terms, auto_hashed, source, options, {column_of(target), weight})
        left_out = {name: why for name, why in left_out.items() if name not in {c.name for c in columns_of(terms)}}
    if not terms:
        reasons = "".join(f" {name!r} was left out: {reason}." for name, reason in list(left_out.items())[:5])
        raise DataError(f"{source.name} has no column to use as a feature.{reasons}")
    categories = [column.name for column in columns_of(terms) if column.kind == "category"]
    # Classes are categories already, so naming their column does no harm.
    labels = [target] if isinstance(target, str) and not options.method.has_numeric_target else []
    _check_honoured(options.categorical, [*categories, *labels], source, "--categorical")
    _check_honoured(options.hash, categories, source, "--hash")
    if options.hash_bits is not None and not (categories or options.terms):
        raise UsageError("--hash-bits has no effect, since no column is a category; leave it out.")
    design = Design(
        terms=terms,
        target=target,
        labels_are="bool" if isinstance(target, Rule) else level_type(source.schema.field(target).type),
        numeric_target=options.method.has_numeric_target,
        weight=weight,
        nulls=options.nulls,
        hash_bits=_hash_bits(terms, options),
        holdout=holdout,
        seed=options.seed,
        reading=source.reading or Reading(),
        column_order=_in_order(terms, source) if options.terms else (),
    )
    typed = _with_levels(source, categories)
    return Roles(design, typed, left_out, guessed, tuple(auto_hashed), check_target(typed, design, judge))


def _written_terms(source: Source, options: FitOptions) -> list[Term]:
    if not options.terms:
        return []
    categorical = matching(options.categorical, source, "--categorical") | matching(options.hash, source, "--hash")

    @cache
    def find(name: str, as_category: bool) -> Column:
        field = source.schema.field(find_column(name, source, "--terms"))
        head = Head(source, [field.name] if _needs_rows(field.type, judge=False) else [])
        column = _column(field, head, as_category or field.name in categorical)
        if isinstance(column, str):
            raise DataError(f"column {field.name!r} cannot be a feature: {column}.")
        if as_category and column.kind != "category":
            raise DataError(f"column {field.name!r} holds {field.type}, which cannot be levels.")
        return column

    return written_terms(options.terms_text, find)


def _with_written(
    usual: Sequence[Term], auto_hashed: Sequence[str], source: Source, options: FitOptions, taken: set[str | None]
) -> tuple[tuple[Term, ...], list[str]]:
    """Return all the terms, and those hashed without being asked. A term of a hashed column is hashed too."""
    written = _written_terms(source, options)
    if clash := [column.name for column in columns_of(written) if column.name in taken]:
        raise UsageError(f"--terms uses {listed(clash)}, which is the target or the weight.")
    asked = matching(options.hash, source, "--hash")
    many = {*asked, *auto_hashed}
    terms = combined(usual, written, source.schema.names)
    hashed = [term.name for term in terms if any(name in many for name in _unpooled_columns(term))]
    hashed += [term.name for term in terms if term.is_hashed]
    return _with_hashed(terms, hashed), [name for name in dict.fromkeys(hashed) if name not in asked]


def _unpooled_columns(term: Term) -> list[str]:
    factors = term.factor.factors if isinstance(term.factor, Cells) else [term.factor]
    return [factor.column.name for factor in factors if isinstance(factor, Levels)]


def _in_order(terms: Sequence[Term], source: Source) -> tuple[str, ...]:
    used = {column.name for column in columns_of(terms)}
    return tuple(name for name in source.schema.names if name in used)


def _check_honoured(patterns: Sequence[str], categories: Sequence[str], source: Source, option: str) -> None:
    """A glob may match more than it can apply to; a name may not."""
    chosen = matching(patterns, source, option)
    if idle := [name for name, outright in chosen.items() if outright and name not in categories]:
        raise UsageError(f"{option} names {listed(idle)}, which is no feature or cannot be a category.")


def _with_levels(source: Source, categories: Sequence[str]) -> Source:
    """Text that looks like numbers or dates is read as it is written, where it is to be a category."""
    retyped = [name for name in categories if not arrays.is_text(source.schema.field(name).type)]
    return source.with_kinds(dict.fromkeys(retyped, "level")) if retyped and source.parsed else source


def level_type(kind: pa.DataType) -> LevelType:
    found = None if pa.types.is_null(kind) else kind_of(kind)
    return "bool" if found == "bool" else "number" if found == "number" else "text"


def choose_features(
    source: Source, options: FitOptions, taken: set[str | None], judge: bool = True
) -> tuple[tuple[Term, ...], dict[str, str], list[str]]:
    """Return the terms, the columns left out with the reason, and those hashed without being asked."""
    wanted = matching(options.features, source, "--features")
    excluded = matching(options.exclude, source, "--exclude")
    hashed = matching(options.hash, source, "--hash")
    categorical = matching(options.categorical, source, "--categorical") | hashed
    if clash := [name for name in wanted if wanted[name] and name in taken]:
        raise UsageError(f"--features names {listed(clash)}, which is the target or the weight.")
    fields = [
        field
        for field in source.schema
        if field.name not in taken and field.name not in excluded and (field.name in wanted or not wanted)
    ]
    telling = [field.name for field in fields if _needs_rows(field.type, judge) or field.name in categorical]
    head = Head(_with_levels(source, [name for name in categorical if name in telling]), telling)
    columns, left_out = [], {}
    for field in fields:
        name, named = field.name, field.name in wanted or field.name in categorical
        column = _column(field, head, name in categorical)
        if isinstance(column, str) and wanted.get(name):
            raise DataError(f"{source.name}: column {name!r} cannot be a feature: {column}.")
        if isinstance(column, str):
            left_out[name] = column
        elif not named and (reason := _uselessness(field, column, head, judge)):
            left_out[name] = f"{reason} (--features keeps it)"
        else:
            columns.append(column)
    categories = [
        column.name for column in columns if column.kind == "category" and judge and column.name not in hashed
    ]
    crowded = {name for name in categories if head.is_crowded(name)}
    if options.holdout is None:  # else the count would include held-out rows
        crowded |= head.counted_crowded([name for name in categories if name not in crowded])
    terms = _with_hashed([usual_term(column) for column in columns], {*hashed, *crowded})
    return terms, left_out, [name for name in categories if name in crowded]


def _needs_rows(kind: pa.DataType, judge: bool) -> bool:
    if arrays.is_list(kind):
        return kind != SPARSE_TYPE and kind_of(kind.value_type) in ("number", "bool")
    return judge and (pa.types.is_integer(kind) or kind_of(kind) == "text" or pa.types.is_dictionary(kind))


def _column(field: pa.Field, head: Head, categorical: bool) -> Column | str:
    """The column, or why there can be none."""
    name, kind = field.name, arrays.value_type(field.type)
    found = kind_of(kind)
    if found == "text" or (found and categorical) or (found == "number" and pa.types.is_dictionary(field.type)):
        return Column(name, "category", levels_are=level_type(kind))
    if found == "time":
        return Column(name, "date") if pa.types.is_date(kind) else Column(name, "time", zone=kind.tz)
    if found:
        return Column(name, "bool" if found == "bool" else "number")
    if kind == SPARSE_TYPE:
        return Column(name, "sparse", int((field.metadata or {}).get(SPARSE_WIDTH_KEY, 0)))
    if _needs_rows(kind, judge=False):
        lengths = [kind.list_size] if pa.types.is_fixed_size_list(kind) else head.list_lengths(name)
        if len(lengths) == 1 and lengths[0]:
            return Column(name, "vector", lengths[0])
        return "its lists differ in length" if len(lengths) > 1 else "its first lists are empty"
    return f"the type {str(kind)[:40]!r} is not supported"


def _uselessness(field: pa.Field, column: Column, head: Head, judge: bool) -> str | None:
    if is_index(field):
        return "a pandas index"
    if not judge or head.rows < JUDGED_ROWS:
        return None
    if pa.types.is_integer(field.type) and _counts_rows(head[field.name]):
        return "it only counts the rows"
    if column.kind == "category" and column.levels_are == "text" and head.is_distinct(field.name, 0.99):
        return "it differs in nearly every row"
    return None


def _counts_rows(array: pa.Array) -> bool:
    values = arrays.raw(array) if pa.types.is_integer(array.type) else arrays.floats(array)
    return bool(np.mean(np.diff(values) == 1) >= 0.99)
