"""From the usual terms to those of `auto`: first the curves, and then rounds of pairs and triples."""

from collections.abc import Iterator, Sequence
from itertools import combinations, islice

from streamlin.design.written import is_usual
from streamlin.learners.terms.auto.backfitting import AdditiveModel
from streamlin.learners.terms.auto.candidates import Candidate, Margin, margins_of
from streamlin.learners.terms.auto.rows import bases_of, observed
from streamlin.learners.terms.auto.search import Offer, Search
from streamlin.learners.terms.sample import RowSample
from streamlin.options import FitOptions
from streamlin.terms import Curve, Product, Term
from streamlin.thread_pool import ThreadPool

_MOST_CELLS = 1880
_ROUNDS = (3, 12, 12, 12)
# A round screens as many candidates as take this many visits to a score. A candidate's algebra counts as some more.
_VISITS, _ALGEBRA = 2e8, 20_000


def chosen_terms(terms: tuple[Term, ...], sample: RowSample, options: FitOptions, threads: int = 1) -> tuple[Term, ...]:
    """Return the terms with the curves and products that the sample supports. Those that were written stay."""
    if not (found := observed(sample)):
        return terms
    sample, response = found
    model = AdditiveModel.null(response, bases_of(terms, sample))
    curves, sides = _margins(terms, sample)
    is_smoothed = options.preferring_per_term().penalty.is_per_term
    most_candidates = int(_VISITS / (response.outputs * (sample.rows + _ALGEBRA)))
    with ThreadPool(threads) as pool:
        search = Search(model, pool, _MOST_CELLS, 0.0 if is_smoothed else response.outputs / 2)
        search.refit()
        added = _add_curves(search, [margin for margin in curves if margin.column.kind == "number"])
        added += _add_products(search, sides, terms, most_candidates)
        added += _add_curves(search, [margin for margin in curves if margin.column.kind != "number"])
    return _with_added(terms, [offer.term for offer in added])


def _margins(terms: Sequence[Term], sample: RowSample) -> tuple[list[Margin], list[Margin]]:
    curves, sides = [], []
    for term in filter(is_usual, terms):
        own_curves, own_sides = margins_of(term, sample)
        curves += own_curves
        sides += own_sides
    return curves, sides


def _add_curves(search: Search, curves: list[Margin]) -> list[Offer]:
    added: list[Offer] = []
    for _ in range(2):
        taken = {offer.candidate.margins[0] for offer in added}
        offers = search.screen([Candidate.of(margin) for margin in curves if margin not in taken])
        if not (more := search.replace_lines(offers, len(curves), len(added))):
            break
        added += more
        search.refit()
    return added


def _add_products(search: Search, sides: list[Margin], terms: Sequence[Term], most_candidates: int) -> list[Offer]:
    pairs = [Candidate.of(*pair) for pair in islice(combinations(sides, 2), most_candidates)]
    rivals = len(pairs)
    added: list[Offer] = []
    candidates = pairs
    for round_number, most in enumerate(_ROUNDS):
        if round_number:
            search.refit()
        offers = search.screen(candidates)
        more = search.add_best(offers, rivals, len(added), most)
        if not more:
            break
        added += more
        taken = {frozenset(offer.candidate.margins) for offer in added}
        again = [offer.candidate for offer in offers if offer.evidence > 1]
        triples = list(islice(_triples(more, sides), most_candidates // 4))
        rivals += len(triples)
        candidates = list(
            {
                frozenset(each.margins): each for each in (*again, *triples) if frozenset(each.margins) not in taken
            }.values()
        )
    return added


def _triples(pairs: Sequence[Offer], sides: list[Margin]) -> Iterator[Candidate]:
    for offer in pairs:
        margins = offer.candidate.margins
        if len(margins) == 2:
            for side in sides:
                if side not in margins and not (side.is_curve and all(each.is_curve for each in margins)):
                    yield offer.candidate.times(side)


def _with_added(terms: Sequence[Term], added: Sequence[Term]) -> tuple[Term, ...]:
    """A curve of a column takes the place of its straight line. Whatever else is added leaves the usual terms."""
    curves = {term.expression: term for term in added if isinstance(term, Curve)}
    result = [curves.pop(term.columns[0], term) if is_usual(term) else term for term in terms]
    result += [*curves.values(), *(term for term in added if isinstance(term, Product))]
    return tuple({term.name: term for term in result}.values())
