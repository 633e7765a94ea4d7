"""The four estimators. A parameter means what the option of that name means in `streamlin.fit`.

`random_state` is the seed, and `class_weight` may also be a dict. A parameter that the solver cannot honour
is an error. In `terms`, the columns of a data frame go by their names.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.base import OneToOneFeatureMixin, TransformerMixin

from streamlin.api.model import Model
from streamlin.model.scoring import projector_of
from streamlin.sklearn.base import LinearClassifier, ProbabilisticClassifier


class LogisticRegression(ProbabilisticClassifier):
    """Minimises mean log loss + `alpha` × the penalty, which is measured on standardised columns.

    The default `alpha` is 1 / total weight; 0 is maximum likelihood, and "auto" picks it by validation.
    `solver` is "auto", "newton", "lbfgs", "gd" or "sgd". `partial_fit` always takes SGD steps.

    >>> LogisticRegression().fit([[0.0], [1.0], [2.0], [3.0]], ["no", "no", "yes", "yes"]).predict([[2.5]])
    array(['yes'], dtype='<U3')
    """

    _model = "logistic"

    def __init__(
        self,
        alpha: float | str | None = None,
        *,
        terms: str | Sequence[str] | None = None,
        l1_ratio: float = 0.0,
        solver: str = "auto",
        standardize: bool = True,
        intercept: bool = True,
        class_weight: Any = None,
        passes: int | None = None,
        tol: float | None = None,
        learning_rate: float | None = None,
        shuffle: bool = True,
        average: bool = True,
        random_state: Any = 0,
        threads: int | None = None,
    ) -> None:
        self.terms = terms
        self.alpha, self.l1_ratio, self.solver = alpha, l1_ratio, solver
        self.standardize, self.intercept, self.class_weight = standardize, intercept, class_weight
        self.passes, self.tol = passes, tol
        self.learning_rate, self.shuffle, self.average = learning_rate, shuffle, average
        self.random_state, self.threads = random_state, threads


class LinearDiscriminantAnalysis(TransformerMixin, ProbabilisticClassifier):
    """Gaussian classes that share a covariance, and Fisher's coordinates; `partial_fit` is exact.

    `shrinkage` is from 0 to 1, or "auto". In its place, `alpha="per-term"` gives each term a penalty of its own.
    `transform` gives the first `n_components` coordinates, or all.
    """

    _model = "lda"

    def __init__(
        self,
        shrinkage: float | str | None = None,
        *,
        terms: str | Sequence[str] | None = None,
        alpha: str | None = None,
        n_components: int | None = None,
        class_weight: Any = None,
        threads: int | None = None,
    ) -> None:
        self.terms = terms
        self.shrinkage, self.alpha, self.n_components = shrinkage, alpha, n_components
        self.class_weight, self.threads = class_weight, threads

    def transform(self, X: Any) -> np.ndarray:
        return self._apply(Model.transform, X, self.n_components)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """`ld1`, `ld2`, ..., as `streamlin transform` names them."""
        count = projector_of(self.model_._fitted, self.n_components).theta.shape[1]
        OneToOneFeatureMixin.get_feature_names_out(self, input_features)  # checks them against those of `fit`
        return np.array([f"ld{number + 1}" for number in range(count)], dtype=object)


class LeastSquaresClassifier(LinearClassifier):
    """Regresses on one-hot labels and predicts the largest output; `partial_fit` is exact.

    Minimises mean ½‖Wᵀx − y‖² + `alpha` × the penalty. There is none by default; "auto" picks `alpha` by
    cross-validation.
    """

    _model = "least-squares"

    def __init__(
        self,
        alpha: float | str | None = None,
        *,
        terms: str | Sequence[str] | None = None,
        l1_ratio: float = 0.0,
        standardize: bool = True,
        intercept: bool = True,
        class_weight: Any = None,
        random_state: Any = 0,
        threads: int | None = None,
    ) -> None:
        self.terms = terms
        self.alpha, self.l1_ratio = alpha, l1_ratio
        self.standardize, self.intercept, self.class_weight = standardize, intercept, class_weight
        self.random_state, self.threads = random_state, threads


class Perceptron(LinearClassifier):
    """The averaged perceptron. Without `average`, `shuffle` and `standardize` it is the textbook rule."""

    _model = "perceptron"

    def __init__(
        self,
        alpha: float | None = None,
        *,
        terms: str | Sequence[str] | None = None,
        l1_ratio: float = 0.0,
        standardize: bool = True,
        intercept: bool = True,
        class_weight: Any = None,
        passes: int | None = None,
        learning_rate: float | None = None,
        shuffle: bool = True,
        average: bool = True,
        random_state: Any = 0,
        threads: int | None = None,
    ) -> None:
        self.terms = terms
        self.alpha, self.l1_ratio, self.passes = alpha, l1_ratio, passes
        self.standardize, self.intercept, self.class_weight = standardize, intercept, class_weight
        self.learning_rate, self.shuffle, self.average = learning_rate, shuffle, average
        self.random_state, self.threads = random_state, threads
