"""How words change SGD's defaults. Each level in a row has the value 1, but a text's words have length 1 together."""

from streamlin.design.layout import Layout
from streamlin.terms.primitives import items_in

# Real texts gain little from a lighter penalty than this, and noisy labels lose by it.
_LEAST_SHARE = 1 / 8


def _further_words(layout: Layout) -> float:
    """Return how many words a row has on average, beyond the first of each text."""
    items = (each for term in layout.terms if term.bag for each in items_in(term.bag.factor))
    return sum(max(each.vocabulary.words_a_text - 1, 0) for each in items if each.vocabulary)


def _tail_terms(layout: Layout) -> int:
    return sum(not term.dense_width for term in layout.terms)


def squared_length(layout: Layout, row_entries: float) -> float:
    """Estimate that of a row's tail, which has so many entries."""
    if not (words := _further_words(layout)):
        return row_entries
    # The entries and the words were counted in different rows, so their difference is used only where it must be.
    has_other_items = any(
        each.vocabulary is None for term in layout.terms if term.bag for each in items_in(term.bag.factor)
    )
    return max(row_entries - words, _tail_terms(layout)) if has_other_items else _tail_terms(layout)


def penalty_share(layout: Layout) -> float:
    """Return the default alpha times the total weight: about the mean square of a row's words and levels.

    Small values need large coefficients, which the penalty that suits a level would flatten.
    """
    if not (words := _further_words(layout)):
        return 1.0
    terms = _tail_terms(layout)
    return max(terms / (terms + words), _LEAST_SHARE)
