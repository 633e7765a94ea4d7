"""Forward selection: add the candidate with the most evidence beyond its price, while any has some."""

import heapq
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from streamlin.learners.terms.auto.backfitting import AdditiveModel, Effect
from streamlin.learners.terms.auto.candidates import Candidate
from streamlin.terms import Term
from streamlin.thread_pool import ThreadPool

# A term slows every pass, and is one more thing to read. These are the shares of the loss that it must remove for
# each value that it adds to a row, and for each of its features.
_ENTRY_PRICE, _CELL_PRICE = 2e-4, 2e-6
# A product's evidence is that of its best variance and its best grid, and each choice flatters it by about 1.
_OPTIMISM = 2
# The evidence that the first curve needs beyond its odds, what each curve takes off that, and the least it falls to.
_FIRST_CURVE, _EACH_CURVE, _LATE_CURVE = 0.5, 0.15, -1.0
_SWEEPS = 6
# A term that removes this share of the loss leaves the others stale, and the next would get credit for mending them.
_LARGE_GAIN = 0.05
# A round ends when so many offers in a row have failed their trial.
_PATIENCE = 8
# An offer that has fallen below this share of the next one's worth goes back into the queue.
_STILL_BEST = 0.8


class Offer(NamedTuple):
    candidate: Candidate
    term: Term
    cells: int
    evidence: float  # by a quadratic approximation of the loss
    price: float

    @property
    def worth(self) -> float:
        return self.evidence - self.price


@dataclass
class Search:
    model: AdditiveModel
    pool: ThreadPool
    cells_left: int
    feature_price: float  # in log likelihood, however many the rows are
    urgency: float  # up to 1: how much of the price of slower passes applies
    added: list[Offer] = field(default_factory=list)  # in the order of the model's last effects

    def refit(self) -> None:
        self.model = self.model.refitted(_SWEEPS, max(_ENTRY_PRICE * self.model.loss, 0.5))

    def screen(self, candidates: Sequence[Candidate]) -> list[Offer]:
        """Return an offer for each candidate that there is room for, the best first."""
        return sorted(filter(None, self.pool.map(self._offer, candidates)), key=lambda offer: -offer.worth)

    def add_curves(self, offers: Sequence[Offer], rivals: int, taken: int) -> list[Offer]:
        """Put each curve in the place of its number's straight line, if it has more evidence than that.

        Every curve gets a trial. Weighed on top of a line that outliers have pulled, it would seem worth too little.
        """
        added: list[Offer] = []
        for screened in offers:
            if offer := self._offer(screened.candidate):
                offer = self._refined(offer) if offer.evidence > 1 else offer
                line = offer.candidate.margins[0].column.name
                if self._try(offer, _doubt_of_curve(rivals, taken + len(added)), line):
                    added.append(offer)
        return added

    def add_products(self, offers: Sequence[Offer], rivals: int, taken: int, most: int) -> list[Offer]:
        """Add up to `most` terms. `taken` of the `rivals` are in the model already.

        An offer is weighed again when its turn comes, since the terms before it may have explained the same thing.
        Another grid may raise its evidence, so one that is halfway to its price gets its chance.
        """
        added: list[Offer] = []
        queue = [(-offer.worth, place, offer) for place, offer in enumerate(offers) if 2 * offer.evidence > offer.price]
        failures = 0
        while queue and len(added) < most and failures < _PATIENCE:
            _, place, stale = heapq.heappop(queue)
            doubt = _log_odds_against(rivals, taken + len(added)) + _OPTIMISM
            offer = self._offer(stale.candidate) if 2 * stale.evidence > stale.price + doubt else None
            if not offer or 2 * offer.evidence < offer.price + doubt:
                continue
            if queue and max(offer.worth, 0) < _STILL_BEST * queue[0][2].worth:
                heapq.heappush(queue, (-offer.worth, place, offer))
            elif self._try(offer := self._refined(offer), doubt):
                added.append(offer)
                failures = 0
            else:
                failures += 1
        return added

    def _offer(self, candidate: Candidate) -> Offer | None:
        if not (built := candidate.built(self.cells_left)):
            return None
        term, basis, cells = built
        share = self.urgency * _ENTRY_PRICE * candidate.entries + _CELL_PRICE * cells
        price = share * self.model.loss + self.feature_price * cells
        return Offer(candidate, term, cells, self.model.propose(Effect(basis)).evidence, price)

    def _refined(self, best: Offer) -> Offer:
        """Change the resolution of one margin at a time, while that is worth more."""
        tried = {best.candidate}
        while untried := [each for each in best.candidate.neighbours() if each not in tried]:
            tried.update(untried)
            best = max([best, *self.screen(untried)], key=lambda offer: offer.worth)
        return best

    def _try(self, offer: Offer, doubt: float, replacing: str | None = None) -> bool:
        """Fit the term, and keep it if its evidence covers its price and the doubt."""
        built = offer.candidate.built(offer.cells)
        assert built
        model, evidence = self.model.extended(built[1], replacing)
        if not evidence > offer.price + doubt:
            return False
        is_upheaval = model.loss < (1 - _LARGE_GAIN) * self.model.loss
        self.model = model
        self.added.append(offer)
        self.cells_left -= offer.cells
        if is_upheaval:
            self.refit()
        return True


def _doubt_of_curve(rivals: int, taken: int) -> float:
    """Where many numbers bend, the others likely do too, and a needless curve is smoothed to a line at little loss."""
    return _log_odds_against(rivals, taken) + max(_FIRST_CURVE - _EACH_CURVE * taken, _LATE_CURVE)


def _log_odds_against(rivals: int, taken: int) -> float:
    """Return the prior log odds against one more term, if every number of terms was as likely beforehand.

    Among many columns of noise this asks for much evidence, and where many terms have proved real it asks for little.
    """
    return max(math.log(max(rivals - taken, 1) / (taken + 1)), 0.0)
