"""The terms that --terms spells out, bound to columns and set among the usual ones."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache
from typing import TypeGuard

import pyarrow as pa

from streamlin.design.columns import column_for, needs_rows
from streamlin.design.finding import find_column, matching
from streamlin.design.first_rows import FirstRows
from streamlin.design.hashing import with_hashed
from streamlin.design.layout import Layout
from streamlin.errors import DataError, UsageError
from streamlin.options import FitOptions
from streamlin.sources import Source
from streamlin.terms import Bins, Category, Curve, Product, Term, usual_term
from streamlin.terms.building import written_terms
from streamlin.terms.primitives import Column, ColumnKind, Factor, Items, Levels
from streamlin.terms.syntax import Name, parse
from streamlin.wording import listed


def terms_written_for(source: Source, options: FitOptions) -> list[Term]:
    """Return the terms of --terms on this source's columns, without the parameters that come from its rows."""
    if not options.terms:
        return []
    categorical = matching(options.categorical, source, "--categorical") | matching(options.hash, source, "--hash")

    @cache
    def find(name: str, wanted: ColumnKind | None) -> Column:
        field = source.schema.field(find_column(name, source, "--terms"))
        if wanted and pa.types.is_null(field.type):
            return Column(field.name, wanted)
        first = FirstRows(source, [field.name] if needs_rows(field.type, screen=False) else [])
        column = column_for(field, first, wanted == "category" or field.name in categorical)
        if isinstance(column, str):
            raise DataError(f"column {field.name!r} cannot be a feature: {column}.")
        return column

    return written_terms(options.terms_text, find)


def combined(usual: Sequence[Term], written: Sequence[Term], column_order: Sequence[str]) -> tuple[Term, ...]:
    """A written term of one column takes the place of that column's usual term. Terms of several columns follow."""
    bare = {term.name for term in written if is_usual(term)}
    of_one = [term for term in written if is_of_one_column(term)]
    replaced = {term.columns[0].name for term in of_one}
    terms = [term for term in usual if term.name not in replaced]
    for term in of_one:
        is_beside = isinstance(term, Category) and term.written and term.name in bare
        terms.append(replace(term, beside_column=True) if isinstance(term, Category) and is_beside else term)
    places = {name: place for place, name in enumerate(column_order)}
    terms.sort(key=lambda term: places[term.columns[0].name])
    terms += [_with_references(term, terms) for term in written if not is_of_one_column(term)]
    for name, count in Counter(term.name for term in terms).items():
        if count > 1:
            raise UsageError(f"--terms: two terms would both be called {name!r}. Leave one out.")
    return tuple(terms)


def _with_references(term: Term, margins: Sequence[Term]) -> Term:
    """A bare category in a product has the reference level that its own term names."""
    if not isinstance(term, Product):
        return term
    named = {category.name: category.reference for category in with_reference(margins)}
    factors = (
        replace(factor, reference=named.get(factor.name))
        if isinstance(factor, Category) and not factor.written
        else factor
        for factor in term.factors
    )
    return replace(term, factors=tuple(factors))


def with_columns_hashed(terms: Sequence[Term], columns: Collection[str]) -> tuple[Term, ...]:
    """Hash each term that would list all the levels of one of these columns."""

    def lists_one(term: Term) -> bool:
        factors = (part.factor for part in term.simple_terms)
        return any(_lists_values(factor) and factor.column.name in columns for factor in factors)

    return with_hashed(terms, {term.name for term in terms if lists_one(term)})


def _lists_values(factor: Factor | None) -> TypeGuard[Levels | Items]:
    """Words are not the values of their column, however many of those it has."""
    return isinstance(factor, Levels) or (isinstance(factor, Items) and factor.vocabulary is None)


def is_usual(term: Term) -> bool:
    """Say whether the term is a bare column, hashed or not."""
    usual = usual_term(term.columns[0])
    return term in (usual, usual.hashed())


def plain_columns(terms: Sequence[Term]) -> list[Term]:
    """Return the bare columns that no other term reads."""
    readers = Counter(column.name for term in terms for column in term.columns)
    return [term for term in terms if is_usual(term) and readers[term.name] == 1]


def is_of_one_column(term: Term) -> bool:
    return len({column.name for column in term.columns}) == 1


def pinned_text(terms: Sequence[Term], original_text: str) -> str:
    """Return a text for --terms that gives other data these same terms, with their knots, edges and levels."""
    bare = {node.name.lower() for node in parse(original_text) if isinstance(node, Name)} if original_text else set()
    bare |= {term.columns[0].name.lower() for term in terms if not is_usual(term) and is_of_one_column(term)}
    return ", ".join(term.pinned().text for term in terms if not is_usual(term) or term.name.lower() in bare)


def spanning(shards: Sequence[Sequence[Term]]) -> list[Term]:
    """Return the first shard's terms, with knots, edges and levels that suit the rows of them all."""
    first, *rest = shards
    others = [{term.text: term for term in terms} for terms in rest]
    return [
        term.spanning([each[term.text] for each in others if type(each.get(term.text)) is type(term)]) for term in first
    ]


def with_reference(terms: Sequence[Term]) -> list[Category]:
    """Return the categories that name their reference level, also among the factors of products."""
    parts = (part for term in terms for part in term.simple_terms)
    return [part for part in parts if isinstance(part, Category) and part.reference is not None]


def check_references(layout: Layout) -> None:
    """Refuse a reference level that no row had. A penalised fit needs no reference, and so would not notice."""
    for term in layout.terms:
        levels = layout.groups.get((term.name, "level"))
        for index, part in enumerate(term.simple_terms):
            if levels and part.chosen_reference is not None:
                part.reference_level(levels if part is term else {cell[index] for cell in levels})


def check_references_can_be_held(terms: Sequence[Term], options: FitOptions) -> None:
    """An online method learns every level, and then moves the reference's coefficient into the intercept.

    That needs an intercept, gives another model than a chosen penalty asks for, and cannot be done for a product.
    """
    if not options.method.is_online:
        return
    for term in terms:
        if not (categories := with_reference([term])):
            continue
        if term.chosen_reference is None:
            # No method gives a product a reference under a penalty.
            obstacle = "in a product with --alpha 0" if options.alpha == 0 else None
        elif not options.intercept:
            obstacle = "with --no-intercept"
        else:
            obstacle = f"with --alpha {options.alpha}" if options.alpha else None
        if obstacle:
            raise UsageError(
                f"--terms: {options.method.name} cannot hold the reference level of {categories[0].column.name!r} at "
                f"zero {obstacle}. Leave out that option or reference=, or use an exact method."
            )


def constant_term_warnings(terms: Sequence[Term]) -> list[str]:
    """Tell of the terms that the sample left with one feature, which is the same in every row."""
    parts = list(dict.fromkeys(part for term in terms for part in term.simple_terms))
    flat = [
        part.text
        for part in parts
        if (isinstance(part, Curve) and len(part.knots) == 1) or (isinstance(part, Bins) and part.edges == ())
    ]
    warnings = [
        f"{part.text!r} pools every level, since none has so many rows. Lower min_rows."
        for part in parts
        if isinstance(part, Category) and part.kept == ()
    ]
    if flat:
        warnings.append(
            f"Constant, since the rows that were sampled have fewer than two values: {listed(flat)}. "
            "If other rows have more, give the knots or edges, as in curve(x, 0, 5, 10)."
        )
    return warnings
