"""Terms that are hashed instead of listing their levels, and the buckets that they share."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from streamlin.design.design import Design
from streamlin.limits import MAX_LEVELS, MAX_MATRIX_WORDS, MAX_WORD_COEFFICIENTS, MAX_WORDS
from streamlin.options import FitOptions
from streamlin.terms import Product, Term, Words
from streamlin.wording import listed

MATRIX_HASH_BITS = 10


def with_hashed(terms: Sequence[Term], names: Collection[str]) -> tuple[Term, ...]:
    """Return the terms, with those of these names hashed if they can be."""
    return tuple((term.hashed() or term) if term.name in names else term for term in terms)


def hash_bits_for(terms: Sequence[Term], options: FitOptions) -> int:
    bits = max((term.hash_bits for term in terms if term.is_hashed), default=0)
    return bits and (options.hash_bits or (MATRIX_HASH_BITS if options.method.holds_matrix else bits))


def with_bounded_words(terms: Sequence[Term], options: FitOptions, classes: int) -> tuple[Term, ...]:
    """Return the terms, with the rarer words hashed of those that have more than the method can name."""
    count = sum(isinstance(term, Words) for term in terms)
    room = MAX_WORD_COEFFICIENTS // (classes if classes > 2 else 1)
    most = min(max(room, MAX_LEVELS), MAX_WORDS)
    if options.method.holds_matrix:
        most = MAX_MATRIX_WORDS // max(count, 1)
    return tuple(term.naming_at_most(most, room // 2) if isinstance(term, Words) else term for term in terms)


def with_terms(design: Design, terms: tuple[Term, ...], options: FitOptions) -> Design:
    """Return the design with other terms, and the buckets that they need."""
    return replace(design, terms=terms, hash_bits=hash_bits_for(terms, options))


def newly_hashed(before: Design, after: Design) -> list[str]:
    already = {term.name for term in before.terms if term.is_hashed}
    return [term.name for term in after.terms if term.is_hashed and term.name not in already]


def hashed_warnings(names: Sequence[str], design: Design) -> list[str]:
    """Tell of the terms that were hashed without being asked."""
    products = {term.name for term in design.terms if isinstance(term, Product)}
    words = {term.name: term for term in design.terms if isinstance(term, Words)}
    reasons = {
        f"more than {MAX_LEVELS:,} levels": [name for name in names if name not in products and name not in words],
        "too many cells to list": [name for name in names if name in products],
    }
    return [
        f"Hashed {listed(hashed)} into 2^{design.hash_bits} features, for having {reason}. See --hash-bits."
        for reason, hashed in reasons.items()
        if hashed
    ] + [_hashed_words(words[name], design.hash_bits) for name in names if name in words]


def _hashed_words(term: Words, bits: int) -> str:
    assert term.vocabulary is not None
    origin = " in the first rows of the stream" if term.vocabulary.is_of_stream else ""
    return (
        f"{term.name!r} names the {len(term.vocabulary):,} commonest words{origin}, and hashes any others into "
        f"2^{bits} features. See --hash-bits."
    )
