"""From the usual terms to those of `auto`: first the curves, then rounds of pairs and triples, and last the trends."""

import math
from collections.abc import Container, Iterable, Iterator, Sequence
from itertools import islice

from streamlin.design.hashing import hash_bits_for
from streamlin.design.written import is_of_one_column, is_usual
from streamlin.learners.terms.auto.backfitting import AdditiveModel
from streamlin.learners.terms.auto.candidates import Candidate, Margin, margins_of
from streamlin.learners.terms.auto.resources import Resources
from streamlin.learners.terms.auto.response import Numbers
from streamlin.learners.terms.auto.rows import bases_of, observations
from streamlin.learners.terms.auto.search import Offer, Search
from streamlin.learners.terms.auto.tails import needs_line
from streamlin.learners.terms.sample import RowSample
from streamlin.limits import MAX_MATRIX_SIDE
from streamlin.options import FitOptions
from streamlin.terms import Curve, Product, Term
from streamlin.terms.primitives import Column
from streamlin.terms.syntax import Name, is_auto, parse
from streamlin.thread_pool import ThreadPool

# The model stays narrow enough for Newton's method. One that is wide already still gets the second number of features.
_MOST_FEATURES, _LEAST_ROOM = 2000, 1000
_LEAST_KNOTS = 200
_MOST_ADDED_COEFFICIENTS = 1 << 15
# A fit holds about so many square matrices of its features at once.
_MATRIX_COPIES = 10
# With fewer rows than this the passes are quick, and a term pays less for slowing them.
_MANY_ROWS = 500_000
# How many products each round may add. The first is short, so that triples of the strongest pairs find room.
_ROUNDS = (3, 12, 12, 12)
# A round screens as many candidates as take this many visits to a score. A candidate's algebra counts as some more.
_VISITS, _ALGEBRA = 2e8, 20_000
# In log likelihood. A smoothed feature costs next to nothing, and any other as much as Akaike's criterion adds.
_SMOOTHED_FEATURE_PRICE, _FREE_COEFFICIENT_PRICE = 0.01, 0.5


def chosen_terms(
    terms: tuple[Term, ...], sample: RowSample, options: FitOptions, resources: Resources
) -> tuple[Term, ...]:
    """Return the terms with the curves and products that the sample supports. Those that were written stay."""
    if not (found := observations(sample, resources.spare_bytes)):
        return terms
    urgency = min(sample.rows / sample.share / _MANY_ROWS, 1.0) if sample.share else 1.0
    whole_sample, (sample, response, groups) = sample, found
    bases = bases_of(terms, sample)
    width = sum(basis.width for basis in bases)
    if options.method.holds_matrix and (bits := hash_bits_for(terms, options)):
        width = min(width, _LEAST_ROOM) + (1 << bits)
    is_smoothed = options.preferring_per_term().penalty.is_per_term
    price = _SMOOTHED_FEATURE_PRICE if is_smoothed else _FREE_COEFFICIENT_PRICE * response.outputs
    curves, trends, sides = _margins(terms, sample, options)
    most_candidates = int(_VISITS / (response.outputs * (sample.rows + _ALGEBRA)))
    with ThreadPool(resources.threads) as pool:
        room = _room(width, response.outputs, options, resources.spare_bytes)
        search = Search(AdditiveModel.null(response, bases, groups), pool, room, price, urgency)
        if math.comb(len(sides), 2) > most_candidates:
            sides = [offer.candidate.margins[0] for offer in search.screen(list(map(Candidate.of, sides)))]
        search.refit()
        _add_curves(search, curves)
        _add_products(search, curves, sides, terms, most_candidates)
        _add_curves(search, trends)
    added = [_placed_again(offer.term, whole_sample) for offer in search.added]
    return _with_added(terms, added, _lines_to_keep(search.model, search.added, sample))


def _room(width: int, outputs: int, options: FitOptions, spare_bytes: int) -> int:
    """Return how many features may be added to so many."""
    room = min(max(_MOST_FEATURES - width, _LEAST_ROOM), _MOST_ADDED_COEFFICIENTS // outputs)
    if options.method.holds_matrix:
        side = min(math.isqrt(max(spare_bytes, 0) // (8 * _MATRIX_COPIES)), MAX_MATRIX_SIDE)
        return min(room, side // (1 if options.method.is_one_pass else outputs) - width)
    if options.method.is_online:
        return room
    # The other solvers take hundreds of passes unless the knots fit in a matrix for each score, in half the memory.
    side = math.isqrt(max(spare_bytes, 0) // (2 * 8 * _MATRIX_COPIES * outputs))
    return min(room, max(side - min(width, side // 4), _LEAST_KNOTS))


def _margins(
    terms: Sequence[Term], sample: RowSample, options: FitOptions
) -> tuple[list[Margin], list[Margin], list[Margin]]:
    """Return the curves of numbers, those of times, and the sides of products.

    A column gets no curve if it has a written term of its own, even its bare name.
    """
    own = [term for term in terms if is_of_one_column(term)]
    nodes = parse(options.terms_text)
    written = {node.name.lower() for node in nodes if isinstance(node, Name) and not is_auto(node)}
    written |= {term.columns[0].name.lower() for term in own if not is_usual(term)}
    curves: list[Margin] = []
    trends: list[Margin] = []
    sides: list[Margin] = []
    for column in dict.fromkeys(term.columns[0] for term in own):
        own_curves, own_sides = margins_of(column, sample)
        if column.name.lower() not in written:
            (curves if column.kind == "number" else trends).extend(own_curves)
        sides += own_sides
    return curves, trends, sides


def _add_curves(search: Search, curves: Sequence[Margin]) -> None:
    if search.add_curves(search.screen(list(map(Candidate.of, curves))), len(curves), 0):
        search.refit()
        _add_more_curves(search, curves)


def _add_more_curves(search: Search, curves: Sequence[Margin]) -> None:
    """A curve may show its worth only once other terms are in, so the promising ones get another trial."""
    taken = {offer.candidate.sides for offer in search.added}
    left = [Candidate.of(margin) for margin in curves if frozenset([margin]) not in taken]
    offers = [offer for offer in search.screen(left) if offer.worth > 0]
    search.add_curves(offers, len(curves), len(curves) - len(left))


def _add_products(
    search: Search, curves: Sequence[Margin], sides: Sequence[Margin], terms: Sequence[Term], most_candidates: int
) -> None:
    added: list[Offer] = []
    candidates = list(islice(_unwritten(_pairs(sides), terms), most_candidates))
    rivals = len(candidates)
    for most in _ROUNDS:
        offers = search.screen(candidates)
        if not (more := search.add_products(offers, rivals, len(added), most)):
            break
        search.refit()
        _add_more_curves(search, curves)
        added += more
        triples = list(islice(_unwritten(_triples(more, sides), terms), most_candidates // 4))
        rivals += len(triples)
        promising = [offer.candidate for offer in offers if 4 * offer.evidence > offer.price + 4]
        by_sides = {candidate.sides: candidate for candidate in (*promising, *triples)}
        for offer in added:
            by_sides.pop(offer.candidate.sides, None)
        candidates = list(by_sides.values())


def _pairs(sides: Sequence[Margin]) -> Iterator[Candidate]:
    """All the pairs among the first sides come before any with a later one."""
    return (Candidate.of(first, second) for place, second in enumerate(sides) for first in sides[:place])


def _triples(offers: Sequence[Offer], sides: Sequence[Margin]) -> Iterator[Candidate]:
    """Extend each pair by a third side, but not to three curves, which would add eight values to every row."""
    pairs = [offer.candidate for offer in offers if len(offer.candidate.margins) == 2]
    triples = (pair.times(side) for pair in pairs for side in sides if side not in pair.margins)
    return (triple for triple in triples if triple.entries < 8)


def _unwritten(candidates: Iterable[Candidate], terms: Sequence[Term]) -> Iterator[Candidate]:
    """Leave out the products of columns that a written product has already."""
    written = {frozenset(column.name for column in term.columns) for term in terms if isinstance(term, Product)}
    return (each for each in candidates if frozenset(margin.column.name for margin in each.margins) not in written)


def _placed_again(term: Term, sample: RowSample) -> Term:
    """The search may have used only some of the sample. The knots come from all of it, as those of written terms do."""
    if isinstance(term, Product):
        return Product(tuple(_placed_again(factor, sample) for factor in term.factors))
    return Curve(term.expression, term.most_knots).fitted(sample) if isinstance(term, Curve) else term


def _lines_to_keep(model: AdditiveModel, added: Sequence[Offer], sample: RowSample) -> set[Column]:
    """The model's last effects are those that were added. A classifier loses little where a curve ends flat."""
    if not (added and isinstance(model.response, Numbers)):
        return set()
    squared_error = float(((model.scores[0] - model.response.values) ** 2).sum())
    return {
        offer.term.expression
        for offer, (basis, coefficients) in zip(added, model.effects[-len(added) :], strict=True)
        if isinstance(offer.term, Curve) and isinstance(offer.term.expression, Column) and coefficients is not None
        if needs_line(sample.expressions().values(offer.term.expression), basis.scores(coefficients)[0], squared_error)
    }


def _with_added(terms: Sequence[Term], added: Sequence[Term], lines: Container[Column]) -> tuple[Term, ...]:
    """A curve of a number takes the place of its straight line, or follows one of `lines`. The others come last."""
    curves = {term.expression: term for term in added if isinstance(term, Curve)}
    kept: list[Term] = []
    for term in terms:
        curve = curves.pop(term.columns[0], None) if is_usual(term) else None
        if curve is None or term.columns[0] in lines:
            kept.append(term)
        if curve is not None:
            kept.append(curve)
    return (*kept, *curves.values(), *(term for term in added if isinstance(term, Product)))
