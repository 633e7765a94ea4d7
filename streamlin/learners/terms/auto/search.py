"""Forward selection: add the candidate with the most evidence beyond its price, while any has some."""

import heapq
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from streamlin.learners.terms.auto.backfitting import AdditiveModel, Effect, Proposal
from streamlin.learners.terms.auto.candidates import Candidate
from streamlin.terms import Term
from streamlin.thread_pool import ThreadPool

# A term slows every pass, and is one more thing to read. These are the shares of the loss that it must remove for
# each value that it adds to a row, and for each of its features.
_ENTRY_PRICE, _CELL_PRICE = 2e-4, 2e-6
_SWEEPS = 6
# A round ends when so many offers in a row have failed their trial.
_PATIENCE = 8


class Offer(NamedTuple):
    candidate: Candidate
    term: Term
    cells: int
    evidence: float
    price: float

    @property
    def worth(self) -> float:
        return self.evidence - self.price


@dataclass
class Search:
    model: AdditiveModel
    pool: ThreadPool
    cells_left: int
    # What a feature costs in log likelihood where the fit will not smooth it.
    noise_price: float

    def refit(self) -> None:
        self.model = self.model.refitted(_SWEEPS, max(_ENTRY_PRICE * self.model.loss, 0.5))

    def screen(self, candidates: Sequence[Candidate]) -> list[Offer]:
        """Return an offer for each candidate that there is room for, the best first."""
        offers = (found[0] for found in self.pool.map(self._weighed, candidates) if found)
        return sorted(offers, key=lambda offer: -offer.worth)

    def add_best(self, offers: Sequence[Offer], rivals: int, taken: int, most: int) -> list[Offer]:
        """Add up to `most` terms. `taken` of the `rivals` of their kind are in the model already.

        An offer is weighed again when its turn comes, since the terms before it may have explained the same thing.
        """
        added: list[Offer] = []
        # A finer grid may raise an offer's evidence, so one that is halfway there gets its chance.
        queue = [
            (-offer.worth, place, offer) for place, offer in enumerate(offers) if 2 * offer.evidence > offer.price + 1
        ]
        failures = 0
        while queue and len(added) < most and failures < _PATIENCE:
            _, place, offer = heapq.heappop(queue)
            doubt = _prior_log_odds_against(rivals, taken + len(added))
            if not (found := self._weighed(offer.candidate)):
                continue
            offer, effect, proposal = found
            if 2 * offer.evidence < offer.price + doubt:
                continue
            if queue and offer.worth < -0.8 * queue[0][0] and -queue[0][0] > 0:
                heapq.heappush(queue, (-offer.worth, place, offer))
                continue
            offer, effect, proposal = self._refined(offer, effect, proposal)
            model, evidence = self.model.extended(effect.basis, proposal)
            if evidence > offer.price + doubt:
                failures = 0
                self.model = model
                self.cells_left -= offer.cells
                added.append(offer._replace(evidence=evidence))
            else:
                failures += 1
        return added

    def replace_lines(self, offers: Sequence[Offer], rivals: int, taken: int) -> list[Offer]:
        """Put each curve in the place of its number's straight line, if it has more evidence than that.

        Every curve is tried. Weighed on top of a line that outliers have pulled, it would seem worth too little.
        """
        added: list[Offer] = []
        for screened in offers:
            if not (found := self._weighed(screened.candidate)):
                continue
            offer, effect, _ = self._refined(*found) if found[0].evidence > 1 else found
            without, for_line = self.model.without_line(offer.candidate.margins[0].column.name)
            model, for_curve = without.extended(effect.basis, without.propose(effect))
            import os
            if os.environ.get("DBG"): print(offer.term.text, round(offer.evidence,1), round(for_curve-for_line,1))
            if for_curve - for_line > offer.price + _prior_log_odds_against(rivals, taken + len(added)) - 1:
                self.model = model
                self.cells_left -= offer.cells
                added.append(offer._replace(evidence=for_curve - for_line))
        return added

    def _weighed(self, candidate: Candidate) -> tuple[Offer, Effect, Proposal] | None:
        if not (built := candidate.built(self.cells_left)):
            return None
        term, basis, cells = built
        effect = Effect(basis)
        proposal = self.model.propose(effect)
        price = self.model.loss * (_ENTRY_PRICE * candidate.entries + _CELL_PRICE * cells) + self.noise_price * cells
        return Offer(candidate, term, cells, proposal.evidence, price), effect, proposal

    def _refined(self, offer: Offer, effect: Effect, proposal: Proposal) -> tuple[Offer, Effect, Proposal]:
        """Change the resolution of one margin at a time, while that is worth more."""
        best, tried = (offer, effect, proposal), {offer.candidate}
        while untried := [each for each in best[0].candidate.neighbours() if each not in tried]:
            tried.update(untried)
            for found in self.pool.map(self._weighed, untried):
                if found and found[0].worth > best[0].worth:
                    best = found
        return best


def _prior_log_odds_against(rivals: int, taken: int) -> float:
    """Return the odds against one more term, if every number of terms was as likely beforehand.

    Among many columns of noise this asks for much evidence, and where many terms have proved real it asks for little.
    """
    return max(math.log(max(rivals - taken, 1) / (taken + 1)), 0.0) + 1
