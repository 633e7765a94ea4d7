"""The gains table: the rows in ten groups of equal size, from the highest scores down."""

from typing import Any

import numpy as np

from streamlin.losses import probabilities
from streamlin.metrics.distribution import Ranking, Run

GROUPS = 10


def gains_of(ranking: Ranking, weighted: bool, has_probabilities: bool) -> list[dict[str, Any]]:
    """Rows with one score have no order, so a tie across a boundary shares its positives in proportion."""
    negatives, positives = ranking.negatives.whole(), ranking.positives.whole()
    both = Run.joined([negatives, positives])
    if not both.added:
        return []
    hits = np.zeros(len(both.values))
    hits[np.searchsorted(both.values, positives.values)] = positives.weights
    scores, weights, hits = both.values[::-1], both.weights[::-1], hits[::-1]
    forecasts = probabilities(scores[None])[1] if has_probabilities else scores
    reached = np.concatenate([[0], np.cumsum(weights)])
    steps = np.arange(GROUPS + 1)
    edges = reached[-1] * steps / GROUPS if weighted else -(-both.added * steps // GROUPS)

    def up_to_edges(amounts: np.ndarray) -> np.ndarray:
        return np.interp(edges, reached, np.concatenate([[0], np.cumsum(amounts)]))

    found, expected = up_to_edges(hits), np.diff(up_to_edges(weights * forecasts))
    if not weighted and both.added > (ranking.positives.points or both.added):
        found = found.round()  # Thinned ranks leave fractions of a row that mean nothing.
    lowest = forecasts[np.minimum(np.searchsorted(reached[1:], edges[1:]), len(scores) - 1)]
    overall = float(found[-1] / edges[-1])
    groups = []
    for place, (rows, own) in enumerate(zip(np.diff(edges).tolist(), np.diff(found).tolist(), strict=True)):
        groups.append({
            "rows": rows,
            "positives": int(own) if own.is_integer() and not weighted else own,
            "lift": own / rows / overall if rows and overall else None,
            "captured": float(found[place + 1] / found[-1]) if overall else None,
            "observed": own / rows if rows else None,
            "predicted": float(expected[place] / rows) if rows and has_probabilities else None,
            "lowest": float(lowest[place]) if rows else None,
        })  # fmt: skip
    return groups
