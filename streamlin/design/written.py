"""The terms that --terms spells out, bound to a source's columns and set among the usual ones."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from streamlin.errors import UsageError
from streamlin.terms import Term, usual_term
from streamlin.terms.category import Category


def combined(usual: Sequence[Term], written: Sequence[Term], column_order: Sequence[str]) -> tuple[Term, ...]:
    """A written term of one column takes the place of that column's usual term. Terms of several columns follow."""
    bare = {term.name for term in written if not isinstance(term, Category) and _is_bare(term)}
    of_one = [term for term in written if len({column.name for column in term.columns}) == 1]
    of_several = [term for term in written if len({column.name for column in term.columns}) > 1]
    replaced = {term.columns[0].name for term in of_one}
    terms = [term for term in usual if term.name not in replaced]
    for term in of_one:
        terms.append(replace(term, beside_column=True) if isinstance(term, Category) and term.name in bare else term)
    places = {name: place for place, name in enumerate(column_order)}
    terms.sort(key=lambda term: places[term.columns[0].name])
    terms += of_several
    for name, count in Counter(term.name for term in terms).items():
        if count > 1:
            raise UsageError(f"--terms: two terms would both be called {name!r}. Leave one out.")
    return tuple(terms)


def _is_bare(term: Term) -> bool:
    return term == usual_term(term.columns[0])
