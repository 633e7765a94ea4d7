"""The interface's Columns and Mathematics in pandas, NumPy and scikit-learn, with nothing of streamlin's."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import log_softmax
from sklearn.linear_model import LogisticRegression


class Feature(NamedTuple):
    values: np.ndarray
    scaled: bool = False  # the penalty measures it in standard deviations
    reference: bool = False  # an unpenalised fit holds it at zero


def indicator(name, present):
    return {name: Feature(np.asarray(present, float))} if np.any(present) else {}


def imputed(values, weights=None):
    values = np.array(values, float)
    present = ~np.isnan(values)
    mean = np.average(values[present], weights=None if weights is None else weights[present])
    return np.where(present, values, mean)


def number(name, values, weights=None, scaled=True):
    missing = np.isnan(np.array(values, float))
    return {name: Feature(imputed(values, weights), scaled)} | indicator(f"{name}:missing", missing)


def numbers(matrix, weights=None):
    columns = (number(f"x{index}", column, weights) for index, column in enumerate(np.transpose(matrix)))
    return {name: feature for column in columns for name, feature in column.items()}


def _levels(name, values):
    dummies = pd.get_dummies(values, dtype=float)
    return {
        f"{name}={level}": Feature(dummies[level].to_numpy(), reference=level == dummies.columns[0])
        for level in dummies
    }


def category(name, values):
    values = pd.Series(list(values), dtype=object)
    return _levels(name, values) | indicator(f"{name}:missing", values.isna())


def calendar(name, times, parts=("month", "weekday", "hour")):
    times, features = pd.Series(times), {}
    for part in parts:
        features |= _levels(f"{name}.{part}", getattr(times.dt, part.replace("weekday", "day_of_week")).astype("Int64"))
    return features | indicator(f"{name}:missing", times.isna())


def matrix_of(features):
    return np.column_stack([feature.values for feature in features.values()])


class Problem:
    """Rows in memory. A solution is (coef, intercept) in raw units, shaped as a model reports them."""

    def __init__(self, features, y, weights=None, standardize=True):
        self.features, self.X, self.y = features, matrix_of(features), np.asarray(y)
        self.weights = np.ones(len(self.y)) if weights is None else np.asarray(weights, float)
        self.classes, self.codes = np.unique(self.y, return_inverse=True)
        self.total = self.weights.sum()
        self.mean = np.average(self.X, axis=0, weights=self.weights)
        self.deviation = np.sqrt(np.average((self.X - self.mean) ** 2, axis=0, weights=self.weights))
        self.deviation[np.ptp(self.X, axis=0) == 0] = 0
        scaled = np.array([feature.scaled for feature in features.values()]) & (self.deviation > 0)
        self.sizes = np.where(scaled & standardize, self.deviation, 1)

    def _free(self, penalised):
        free = []
        unit = (self.X - self.mean) / np.where(self.deviation > 0, self.deviation, 1)
        for index, feature in enumerate(self.features.values()):
            if self.deviation[index] == 0 or (feature.reference and not penalised):
                continue
            if penalised or np.linalg.matrix_rank(unit[:, [*free, index]], tol=1e-6) > len(free):
                free.append(index)
        return free, ((self.X - self.mean) / self.sizes)[:, free]

    def _raw(self, free, slopes, intercept):
        coef = np.zeros((len(slopes), self.X.shape[1]))
        coef[:, free] = slopes / self.sizes[free]
        intercept = intercept - coef @ self.mean
        return (coef[1:] - coef[:1], intercept[1:] - intercept[:1]) if len(coef) == 2 else (coef, intercept)

    def logistic(self, alpha=None):
        alpha = 1 / self.total if alpha is None else alpha
        free, Z = self._free(alpha > 0)
        strength = 1 / (alpha * self.total) if alpha else np.inf
        found = LogisticRegression(C=strength, solver="newton-cholesky", tol=1e-12, max_iter=1000)
        found.fit(Z, self.codes, self.weights)
        coef, intercept = self._raw(free, found.coef_, found.intercept_)
        if len(coef) == 1:
            return coef, intercept
        return (coef, intercept - intercept.mean()) if alpha else (coef - coef[-1], intercept - intercept[-1])

    def least_squares(self, alpha=None, targets=None):
        targets = np.eye(len(self.classes))[self.codes] if targets is None else targets
        free, Z = self._free(bool(alpha))
        weighted = Z.T * self.weights / self.total
        slopes = np.linalg.solve(weighted @ Z + (alpha or 0) * np.eye(len(free)), weighted @ targets)
        return self._raw(free, slopes.T, np.average(targets, axis=0, weights=self.weights))

    def linear(self, alpha=None):
        return self.least_squares(alpha, self.y[:, None].astype(float))

    def lda(self, alpha=None):
        free, Z = self._free(penalised=False)
        members = np.eye(len(self.classes))[self.codes] * self.weights[:, None]
        counts = members.sum(axis=0)
        means = members.T @ Z / counts[:, None]
        within = Z - means[self.codes]
        covariance = (within.T * self.weights) @ within / (self.total - len(counts))
        slopes = np.linalg.solve(covariance, means.T).T
        return self._raw(free, slopes, np.log(counts / self.total) - (slopes * means).sum(axis=1) / 2)

    def scores(self, coef, intercept):
        scores = self.X @ coef.T + intercept
        return scores[:, 0] if len(coef) == 1 else scores

    def _class_scores(self, coef, intercept):
        scores = self.scores(coef, intercept)
        return np.column_stack([np.zeros(len(scores)), scores]) if len(coef) == 1 else scores

    def log_loss(self, coef, intercept):
        logs = log_softmax(self._class_scores(coef, intercept), axis=1)
        return -np.average(logs[np.arange(len(logs)), self.codes], weights=self.weights)

    def objective(self, coef, intercept, alpha=None):
        alpha = 1 / self.total if alpha is None else alpha
        return self.log_loss(coef, intercept) + alpha / 2 * ((coef * self.sizes) ** 2).sum()

    def accuracy(self, coef, intercept):
        right = self._class_scores(coef, intercept).argmax(axis=1) == self.codes
        return np.average(right, weights=self.weights)
