"""Which columns may join a model after its first batch, as if they had been null until then."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from streamlin.design.columns import choose_features
from streamlin.design.design import Design
from streamlin.design.finding import is_named
from streamlin.design.written import is_usual
from streamlin.options import FitOptions
from streamlin.sources import Source
from streamlin.terms.base import Term
from streamlin.terms.primitives import Entries
from streamlin.wording import listed


def is_wanted(name: str, options: FitOptions) -> bool:
    """Say whether the options would make a feature of a column of this name."""
    if options.is_intercept_only or is_named(name, options.exclude):
        return False
    return not options.features or is_named(name, options.features)


def excluding_present(options: FitOptions, source: Source) -> FitOptions:
    """Return the options without the names in `exclude` that only a later batch of a stream can bring."""
    if source.late_columns is None:
        return options
    absent = _unmatched(options.exclude, source.schema.names)
    return replace(options, exclude=tuple(pattern for pattern in options.exclude if pattern not in absent))


def late_column_warnings(source: Source, options: FitOptions) -> list[str]:
    """Tell, once a stream has been read, of the columns that came too late and of those that never came."""
    late = list(source.late_columns or ())
    warnings = []
    if wanted := [name for name in late if is_wanted(name, options)]:
        why = "the first batch lacks it. Add it there, as nulls, or use a Trainer"
        if source.reading:
            why = "the first lines of the stream lack it. Save the stream to a file, all of whose keys are read"
        warnings.append(f"Left out {listed(wanted)}: {why}.")
    names = [*source.schema.names, *late]
    if absent := _unmatched(options.exclude, names):
        warnings.append(f"--exclude names {listed(absent)}, which no batch has. They have {listed(names, 20)}.")
    return warnings


def _unmatched(patterns: Sequence[str], names: Sequence[str]) -> list[str]:
    known = set(names)
    return [each for each in patterns if each not in known and not any(is_named(name, [each]) for name in names)]


def can_be_null(term: Term) -> bool:
    """A sparse row cannot: without entries it is all zeros."""
    return not any(isinstance(primitive, Entries) for primitive in term.primitives)


def terms_of(names: Sequence[str], options: FitOptions, source: Source) -> tuple[Sequence[Term], dict[str, str]]:
    """Return the terms that this batch makes of these columns, and the reason for each that can have none."""
    categorical = tuple(name for name in names if is_named(name, options.categorical))
    hashed = tuple(name for name in names if is_named(name, options.hash))
    kinds = replace(options, features=(), exclude=(), categorical=categorical, hash=hashed)
    terms, reasons, _ = choose_features(source, kinds, {*source.schema.names} - {*names}, screen=False)
    return terms, reasons


def why_left_out(names: Sequence[str], design: Design, options: FitOptions, source: Source) -> dict[str, str]:
    """Return the reason for each of a batch's new columns that cannot join the design."""
    terms, reasons = terms_of(names, options, source)
    for term in terms:
        if design.nulls != "impute":
            reasons[term.name] = f"earlier batches lack it, and --nulls {design.nulls} allows no null"
        elif not can_be_null(term) or (term.is_hashed and (design.separate_buckets or not design.hash_bits)):
            reasons[term.name] = f"a {term.role} column must be in the first batch"
    return reasons


def joining_from(other: Design, design: Design, left_out: Collection[str]) -> list[str]:
    """Return the columns that only the other design has, and that can count as null in this one."""
    if design.nulls != "impute" or design.hash_bits != other.hash_bits:
        return []
    # A name that differs in letter case alone is a mistake, not another column.
    known = {name.lower() for name in (*design.kinds(), *left_out)}
    return [
        term.name for term in other.terms if term.name.lower() not in known and is_usual(term) and can_be_null(term)
    ]
