"""Telling a sentinel, such as -999 for "unknown", from the far end of a heavy tail.

A sentinel lies beyond a gap that the tail of the column's other values cannot explain. That tail is taken to be a
power law, the heaviest that ordinary data has, so log-normal amounts and Pareto sizes are not mistaken for one.
"""

import re

import numpy as np

# A column is flattened when far values at least double its standard deviation, and so hold 3/4 of its variance.
FLATTENING = 2.0
# A far value lies this many times further from the middle than any other.
GAP = 5.0
# How often a column with a power-law tail may be mistaken. Tables have thousands of columns.
FALSE_ALARMS = 1e-6
_MOST_SENTINELS = 5
_TAIL_VALUES = (5, 50)
_NINES = re.compile(r"-?9{2,}(\.9+)?")


def number_text(value: float) -> str:
    return f"{value:.15g}"


def may_be_flattened(samples: np.ndarray, spreads: np.ndarray) -> np.ndarray:
    """Screen many columns, a row of `samples` each, for a wide gap or for too little variance."""
    ordered = np.sort(samples, axis=1)
    ranges = np.fmax.reduce(ordered, axis=1) - ordered[:, 0]
    gaps = np.fmax.reduce(np.diff(ordered, axis=1), axis=1, initial=0.0)
    counts = np.maximum(np.count_nonzero(ordered == ordered, axis=1), 1)
    offsets = ordered - ordered[:, :1]
    offsets[np.isnan(offsets)] = 0
    variances = np.einsum("ij,ij->i", offsets, offsets) / counts - (offsets.sum(axis=1) / counts) ** 2
    return (ranges > 0) & ((GAP * gaps > ranges) | (spreads**2 > FLATTENING**2 * variances))


def sentinels_in(values: np.ndarray, spread: float) -> list[float]:
    """Return the sentinels among a column's sampled values. `spread` is its standard deviation over all the rows."""
    distinct, counts, distances = _furthest_first(values)
    for far in range(min(_MOST_SENTINELS, (len(distinct) - 1) // 2), 0, -1):
        ratio = distances[far - 1] / distances[far]
        if ratio < GAP or spread < FLATTENING * values[~np.isin(values, distinct[:far])].std():
            continue
        # Where the other values repeat too, a repeated far value is no more evidence than a single one.
        occurrences = max(counts[:far].sum() / counts[far : far + _TAIL_VALUES[1]].max(), 1.0)
        customary = all(_NINES.fullmatch(number_text(value)) for value in distinct[:far])
        if customary or _chance_of_gap(distances[far:], ratio, occurrences) < FALSE_ALARMS:
            return sorted(distinct[:far].tolist())
    return []


def unseen_distance(values: np.ndarray, mean: float, spread: float, rows: int) -> float | None:
    """Return how far out, at least, sentinels must lie that a sample lacks, given the mean and spread of all `rows`."""
    deviation, shift = values.std(), abs(mean - values.mean())
    # A mean that has moved by more than the spread shows that the sample is not of the bulk of the rows.
    if not 0 < FLATTENING * deviation < spread or shift > spread:
        return None
    # A share p of values at a distance d moves the mean by p·d, and the mean square by p·d².
    distance = (spread**2 + shift**2 - deviation**2) / (shift + 3 * deviation / np.sqrt(len(values)))
    distances = _furthest_first(values)[2]
    if distance < GAP * distances[0]:
        return None
    # All the rows have that many more chances than the sample to reach far out.
    allowed = FALSE_ALARMS * len(values) / rows
    return float(distance) if _chance_of_gap(distances, distance / distances[0], 1.0) < allowed else None


def is_steady(values: np.ndarray) -> bool:
    """Say whether the two halves of a sample lie alike, as they do not where the rows are sorted by the column."""
    if len(values) < 2:
        return False
    first, second = np.array_split(values, 2)
    low, high = np.quantile(values, [0.25, 0.75])
    return bool(abs(np.median(first) - np.median(second)) < (high - low) / 4)


def _furthest_first(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the distinct values, their counts and their distances from their median, which no sentinel moves."""
    distinct, counts = np.unique(values, return_counts=True)
    distances = np.abs(distinct - np.median(distinct))
    order = np.argsort(-distances, kind="stable")
    return distinct[order], counts[order], distances[order]


def _chance_of_gap(distances: np.ndarray, ratio: float, beyond: float) -> float:
    """Return the chance that `beyond` values lie `ratio` times further out than the first of these distances.

    Under a power law, k·log(x_k / x_k+1) has the same exponential distribution for every rank k (Rényi). Hill's
    estimate of its mean makes this an F test. With too few values for that, the tail is taken to be Cauchy's.
    """
    count = min(len(distances) // 2, _TAIL_VALUES[1])
    if count < _TAIL_VALUES[0]:
        return float(ratio**-beyond)
    total = np.log(distances[:count] / distances[count]).sum()
    return float((total / (total + beyond * np.log(ratio))) ** count)
