"""Terms that are hashed instead of listing their levels, and the buckets that they share."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from streamlin.design.design import Design
from streamlin.limits import MAX_LEVELS
from streamlin.options import FitOptions
from streamlin.terms import Product, Term
from streamlin.wording import listed

_HASH_BITS = 20
MATRIX_HASH_BITS = 10


def with_hashed(terms: Sequence[Term], names: Collection[str]) -> tuple[Term, ...]:
    """Return the terms, with those of these names hashed if they can be."""
    return tuple((term.hashed() or term) if term.name in names else term for term in terms)


def hash_bits_for(terms: Sequence[Term], options: FitOptions) -> int:
    if not any(term.is_hashed for term in terms):
        return 0
    return options.hash_bits or (MATRIX_HASH_BITS if options.method.holds_matrix else _HASH_BITS)


def with_terms(design: Design, terms: tuple[Term, ...], options: FitOptions) -> Design:
    """Return the design with other terms, and the buckets that they need."""
    return replace(design, terms=terms, hash_bits=hash_bits_for(terms, options))


def newly_hashed(before: Design, after: Design) -> list[str]:
    already = {term.name for term in before.terms if term.is_hashed}
    return [term.name for term in after.terms if term.is_hashed and term.name not in already]


def hashed_warnings(names: Sequence[str], design: Design) -> list[str]:
    """Tell of the terms that were hashed without being asked."""
    products = {term.name for term in design.terms if isinstance(term, Product)}
    reasons = {
        f"more than {MAX_LEVELS:,} levels": [name for name in names if name not in products],
        "too many cells to list": [name for name in names if name in products],
    }
    return [
        f"Hashed {listed(hashed)} into 2^{design.hash_bits} features, for having {reason}. See --hash-bits."
        for reason, hashed in reasons.items()
        if hashed
    ]
