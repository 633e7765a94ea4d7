"""From a schema, the first rows and the options to a design: the target, the weight, the holdout and the terms."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import pyarrow as pa

from streamlin.design.codes import are_coded_labels, are_codes, with_codes_as_text
from streamlin.design.columns import choose_features, free_texts, level_type, with_levels
from streamlin.design.design import Design, columns_read_by
from streamlin.design.filtered_types import typed_by_matching_rows
from streamlin.design.filtering import FilteredSource, NoRowMatches, filtered
from streamlin.design.finding import find_column, matching, refuse_clashes
from streamlin.design.hashing import hash_bits_for, hashed_warnings, newly_hashed, with_hashed, with_terms
from streamlin.design.layout import columns_of
from streamlin.design.row_columns import RowColumns, with_group_as_written
from streamlin.design.targets import check_target, find_target, rule_for, where_rule
from streamlin.design.written import (
    check_references_can_be_held,
    combined,
    constant_term_warnings,
    terms_written_for,
    with_columns_hashed,
)
from streamlin.errors import DataError, StreamlinError, UsageError
from streamlin.options import FitOptions
from streamlin.read_options import Reading
from streamlin.rules import Rule
from streamlin.sources import Source
from streamlin.sources.doubts import point_warnings, quote_warnings
from streamlin.terms import Term
from streamlin.terms.building import has_auto
from streamlin.wording import listed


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
        return guess * self.guessed_target + (self.source.notes if isinstance(self.source, FilteredSource) else [])

    @property
    def pruned_rows(self) -> int:
        """The rows that --where excludes without reading them."""
        return self.source.pruned_rows if isinstance(self.source, FilteredSource) else 0

    @cached_property
    def warnings(self) -> list[str]:
        by_reason: dict[str, list[str]] = {}
        for name, reason in self.left_out.items():
            by_reason.setdefault(reason, []).append(name)
        messages = [f"Left out {listed(names)}: {reason}." for reason, names in by_reason.items()]
        messages += self.hashing_warnings
        messages += point_warnings(self.source.schema, self.design.kinds())
        messages += quote_warnings(self.source.schema, self.design.feature_kinds())
        messages += constant_term_warnings(self.design.terms)
        return [self.target_warning, *messages] if self.target_warning else messages

    @property
    def hashing_warnings(self) -> list[str]:
        return hashed_warnings(self.auto_hashed, self.design)

    def with_design(self, design: Design) -> "Roles":
        """Return these roles with a design whose terms have been settled on the rows."""
        return replace(self, design=design, auto_hashed=(*self.auto_hashed, *newly_hashed(self.design, design)))

    def hashing(self, names: Sequence[str], options: FitOptions) -> "Roles":
        """Return these roles with the terms hashed that turned out to have too many levels."""
        if not names:
            return self
        return self.with_design(with_terms(self.design, with_hashed(self.design.terms, names), options))


def assign_roles(source: Source, options: FitOptions, screen: bool = True, threads: int = 1) -> Roles:
    """`screen` lets the first rows decide what to leave out or hash. Under --where, `threads` search for them."""
    if source.parsed and len(source.schema) == 1 and not options.is_intercept_only:
        raise DataError(
            f"{source.name} reads as one column, so it has no column to use as a feature. If its cells are "
            "separated, say by what with --delimiter, such as --delimiter space."
        )
    named = matching(options.categorical, source, "--categorical") | matching(options.hash, source, "--hash")
    written = [] if options.is_intercept_only else terms_written_for(source, options)
    named |= {column.name: True for column in columns_of(written) if column.kind == "category"}
    numbers = (options.weight, options.offset)
    source = with_codes_as_text(source, [name for name in named if name not in numbers], are_codes)
    where = where_rule(options.where, source)
    source = filtered(source, where, threads)
    if screen:
        source = typed_by_matching_rows(source, {*named, *matching(options.exclude, source, "--exclude")})
    # A fit finds this out for itself, but a guess at the target would fail first, and text is slow to search.
    if not (where and screen and source.repeatable) or (source.parsed and options.target):
        return _roles_of(source, options, where, written, named, screen)
    # The search for a first row comes last, since one for the columns' first rows has usually answered it.
    try:
        roles = _roles_of(source, options, where, written, named, screen)
    except StreamlinError:
        _check_a_row_matches(source, where)
        raise
    _check_a_row_matches(source, where)
    return roles


def _check_a_row_matches(source: Source, where: Rule) -> None:
    if not source.head([], 1):
        raise NoRowMatches.of(source.name, where) from None


def _roles_of(
    source: Source,
    options: FitOptions,
    where: Rule | None,
    written: Sequence[Term],
    named: Collection[str],
    screen: bool,
) -> Roles:
    weight, offset, group = row_columns = RowColumns.of(source, options)
    excluded = matching(options.exclude, source, "--exclude")
    target, guessed = find_target(
        source, options, {*excluded, *row_columns}, lambda name: find_column(name, source, "--target")
    )
    row_columns.check_apart_from(target)
    if isinstance(source, FilteredSource) and isinstance(target, str) and not source.parsed:
        source.also_searched = (target,)
    if (
        isinstance(target, str)
        and not options.method.has_numeric_target
        and source.schema.field(target).type == pa.float64()
    ):
        source = with_codes_as_text(source, [target], are_coded_labels)
    holdout: float | Rule | None = None if isinstance(options.holdout, str) else options.holdout
    if isinstance(options.holdout, str):
        holdout = rule_for(options.holdout, source, lambda name: find_column(name, source, "--holdout"))
    taken = {*columns_read_by(target), *row_columns.not_features(source, options)}
    if options.is_intercept_only:
        taken.update(source.schema.names)
    terms, left_out, auto_hashed = choose_features(source, options, taken, screen)
    if options.terms and not options.is_intercept_only:
        if has_auto(options.terms_text):
            # Text that differs in every row has been left out. A column that an option calls a category stays one.
            offered = {*left_out, *(term.name for term in terms)}.difference(named)
            written = [*written, *free_texts(source, [name for name in source.schema.names if name in offered])]
        if clash := [
            column.name for column in columns_of(written) if column.name in (*columns_read_by(target), weight)
        ]:
            raise UsageError(f"--terms uses {listed(clash)}, which is the target or the weight.")
        terms, auto_hashed = with_written_terms(terms, written, auto_hashed, source, options)
        used = {column.name for column in columns_of(terms)}
        left_out = {name: why for name, why in left_out.items() if name not in used}
    if not (terms or options.is_intercept_only):
        reasons = "".join(f" {name!r} was left out: {reason}." for name, reason in list(left_out.items())[:5])
        raise DataError(f"{source.name} has no column to use as a feature.{reasons}")
    categories = [column.name for column in columns_of(terms) if column.kind == "category"]
    with_names = [column.name for column in columns_of(terms) if column.kind in ("category", "tags", "map")]
    # Classes are categories already, so naming their column does no harm.
    labels = [target] if isinstance(target, str) and not options.method.has_numeric_target else []
    _check_honoured(options.categorical, [*with_names, *labels], source, "--categorical")
    _check_honoured(options.hash, with_names, source, "--hash")
    _check_hashed(terms, source, options)
    if options.hash_bits is not None and not (with_names or options.terms):
        raise UsageError("--hash-bits has no effect, since no column is a category; leave it out.")
    design = Design(
        terms=terms,
        target=target,
        labels_are="bool" if isinstance(target, Rule) else level_type(source.schema.field(target).type),
        numeric_target=options.method.has_numeric_target,
        weight=weight,
        offset=offset,
        group=group,
        nulls=options.nulls,
        hash_bits=hash_bits_for(terms, options),
        where=where,
        holdout=holdout,
        seed=options.seed,
        reading=source.reading or Reading(),
        column_order=_in_order(terms, source) if options.terms else (),
    )
    if len(sparse := [column.name for column in design.columns if column.kind == "sparse"]) > 1:
        raise DataError(
            f"{source.name} has the long sparse vectors {listed(sparse)}, and a model takes one. "
            "Assemble them into one vector, or leave the others out with --exclude."
        )
    refuse_clashes(design.kinds(), source)
    typed = with_levels(source, categories)
    if group is not None and group not in replace(design, group=None).kinds():
        typed = with_group_as_written(typed, group)
    return Roles(design, typed, left_out, guessed, tuple(auto_hashed), check_target(typed, design, screen))


def with_written_terms(
    usual: Sequence[Term], written: Sequence[Term], auto_hashed: Sequence[str], source: Source, options: FitOptions
) -> tuple[tuple[Term, ...], list[str]]:
    """Return all the terms, and those hashed without being asked. A product of a hashed column is hashed too."""
    as_asked = with_columns_hashed(
        combined(usual, written, source.schema.names), matching(options.hash, source, "--hash")
    )
    asked = {term.name for term in as_asked if term.is_hashed}.difference(auto_hashed)
    terms = with_columns_hashed(as_asked, auto_hashed)
    check_references_can_be_held(terms, options)
    return terms, [term.name for term in terms if term.is_hashed and term.name not in asked]


def _in_order(terms: Sequence[Term], source: Source) -> tuple[str, ...]:
    used = {column.name for column in columns_of(terms)}
    return tuple(name for name in source.schema.names if name in used)


def _check_honoured(patterns: Sequence[str], categories: Sequence[str], source: Source, option: str) -> None:
    """A glob may match more than it can apply to; a name may not."""
    chosen = matching(patterns, source, option)
    if idle := [name for name, outright in chosen.items() if outright and name not in categories]:
        raise UsageError(f"{option} names {listed(idle)}, which is no feature or cannot be a category.")


def _check_hashed(terms: Sequence[Term], source: Source, options: FitOptions) -> None:
    hashed = {column.name for column in columns_of(term for term in terms if term.is_hashed)}
    named = matching(options.hash, source, "--hash")
    if idle := [name for name, outright in named.items() if outright and name not in hashed]:
        raise UsageError(
            f"--hash names {listed(idle)}, whose levels --terms chooses by name. Leave one of the two out."
        )
