"""Which columns may join a model after its first batch, as if they had been null until then."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from streamlin.design.design import Design
from streamlin.design.roles import choose_features
from streamlin.options import FitOptions
from streamlin.sources import Source
from streamlin.terms.base import Term
from streamlin.terms.primitives import Entries


def is_wanted(name: str, options: FitOptions) -> bool:
    """Say whether the options would make a feature of a column of this name."""
    return not _matches(name, options.exclude) and (not options.features or _matches(name, options.features))


def _matches(name: str, patterns: Sequence[str]) -> bool:
    return any(name.lower() == pattern.lower() or fnmatchcase(name, pattern) for pattern in patterns)


def can_be_null(term: Term) -> bool:
    """A sparse row cannot: without entries it is all zeros."""
    return not any(isinstance(primitive, Entries) for primitive in term.primitives)


def terms_of(names: Sequence[str], options: FitOptions, source: Source) -> tuple[Sequence[Term], dict[str, str]]:
    """Return the terms that this batch makes of these columns, and the reason for each that can have none."""
    categorical = tuple(name for name in names if _matches(name, options.categorical))
    hashed = tuple(name for name in names if _matches(name, options.hash))
    kinds = replace(options, features=(), exclude=(), categorical=categorical, hash=hashed)
    terms, reasons, _ = choose_features(source, kinds, {*source.schema.names} - {*names}, judge=False)
    return terms, reasons


def why_left_out(names: Sequence[str], design: Design, options: FitOptions, source: Source) -> dict[str, str]:
    """Return the reason for each of a batch's new columns that cannot join the design."""
    terms, reasons = terms_of(names, options, source)
    for term in terms:
        if design.nulls != "impute":
            reasons[term.name] = f"earlier batches lack it, and --nulls {design.nulls} allows no null"
        elif not can_be_null(term) or (term.is_hashed and not design.hash_bits):
            reasons[term.name] = f"a {term.role} column must be in the first batch"
    return reasons


def joining_from(other: Design, design: Design, left_out: Collection[str]) -> list[str]:
    """Return the columns that only the other design has, and that can count as null in this one."""
    if design.nulls != "impute" or design.hash_bits != other.hash_bits:
        return []
    # A name that differs in letter case alone is a mistake, not another column.
    known = {name.lower() for name in (*design.kinds(), *left_out)}
    return [term.name for term in other.terms if term.name.lower() not in known and can_be_null(term)]
