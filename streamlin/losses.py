"""The log loss of a row, the probabilities of its classes, and the derivatives of the loss by its scores.

Scores and probabilities have a column for each row of data. Probabilities have a row for each class, and so have
scores, except that two classes have one score: the log-odds of the second. Labels are the codes of the classes.

`kernels/logistic.py` repeats the formulas in vector instructions, and tests hold it to these.
"""

from collections.abc import Iterator
from itertools import combinations

import numpy as np


def softmax(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the probabilities and their logarithms, which stay finite where a probability underflows."""
    if len(scores) == 1:
        scores = np.vstack([np.zeros_like(scores), scores])
    logs = scores - scores.max(axis=0)
    shares = np.exp(logs)
    totals = shares.sum(axis=0)
    shares /= totals
    logs -= np.log(totals)
    return shares, logs


def probabilities(scores: np.ndarray) -> np.ndarray:
    """Return the probabilities. Each keeps its relative accuracy, however small it is."""
    if len(scores) > 1:
        return softmax(scores)[0]
    odds = np.empty((2, scores.shape[1]))
    with np.errstate(over="ignore", divide="ignore"):  # Infinite odds against a class give exactly 0.
        np.exp(scores[0], out=odds[0])
        np.divide(1, odds[0], out=odds[1])
    odds += 1
    return np.divide(1, odds, out=odds)


def log_losses(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return −log p(label). It comes from the scores, so that a confident mistake does not cost infinity."""
    if len(scores) > 1:
        return softmax_losses(softmax(scores)[1], labels)
    against = scores[0] * (1 - 2 * labels)
    return np.maximum(against, 0) + np.log1p(np.exp(-np.abs(against)))


def softmax_losses(log_probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the same as `log_losses`, for a caller that already has the softmax."""
    return -log_probabilities.take(_own_class(labels))


def residuals(shares: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the first derivatives, given the probabilities: each less the indicator of its class."""
    own = _own_class(labels)
    found = shares.copy()
    found.ravel()[own] = 0
    found.ravel()[own] = -found.sum(axis=0)  # p − 1 would lose every digit where p is near 1.
    return found


def _own_class(labels: np.ndarray) -> np.ndarray:
    """Return the flat index of each row's own class, which NumPy follows faster than a pair of indices."""
    return labels * np.intp(len(labels)) + np.arange(len(labels))


def pair_products(by_class: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the product for each pair of classes, in the order of `pair_contrasts`.

    The matrix of second derivatives, diag(p) − ppᵀ, is the sum over the pairs of p_k p_l ccᵀ, where c is the pair's
    contrast. Residuals add up to zero, so their outer product rrᵀ is likewise the sum of −r_k r_l ccᵀ.
    """
    return (first * second for first, second in combinations(by_class, 2))


def sum_of_pair_products(shares: np.ndarray) -> np.ndarray:
    """Return their sum in time linear in the classes. Summing p (1 − p) would lose digits near 1."""
    earlier = shares[0].copy()
    total = np.zeros(shares.shape[1])
    for share in shares[1:]:
        total += share * earlier
        earlier += share
    return total


def pair_contrasts(outputs: int) -> np.ndarray:
    """Return a row for each pair of classes, which turns `outputs` scores into the log-odds between the two."""
    if outputs == 1:
        return np.ones((1, 1))
    first, second = np.triu_indices(outputs, 1)
    return np.eye(outputs)[first] - np.eye(outputs)[second]


def count_pairs(outputs: int) -> int:
    return max(outputs * (outputs - 1) // 2, 1)
