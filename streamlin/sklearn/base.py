"""What the four estimators share: their parameters become options, and the engine does the rest."""

import numbers
import warnings
from copy import deepcopy
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted, check_random_state

from streamlin.api.functions import warn_and_wrap
from streamlin.api.model import Model
from streamlin.api.trainer import Trainer, continuing
from streamlin.errors import DataError, StreamlinWarning, UsageError
from streamlin.learners.job import Job
from streamlin.learners.online.learner import follow
from streamlin.learners.online.solution import solve
from streamlin.learners.online.state import Online
from streamlin.learners.training import learn, train
from streamlin.listener import SILENT
from streamlin.model.fitted import Fitted
from streamlin.options import FitOptions, RunOptions
from streamlin.sklearn.inputs import checked_features, checked_labels, checked_weights
from streamlin.sources import open_source
from streamlin.sources.columns import unique_name
from streamlin.wording import listed

_OPTIONS = {option.name for option in fields(FitOptions)}
_FOR_FIT_ONLY = ("passes", "tol")


@dataclass
class _Training:
    """Where training stands. After `partial_fit` the model is solved only when it is first needed."""

    parameters: dict[str, Any]
    names: list[str] | None  # of the columns, if they came as a data frame
    trainer: Trainer | None  # none can go on from an exact logistic fit
    declared: bool = False  # `classes_` came from the caller, and may not grow

    @cached_property
    def model(self) -> Model:
        assert self.trainer
        return self.trainer.model()


class LinearClassifier(ClassifierMixin, BaseEstimator):
    _model: ClassVar[str]
    class_weight: Any
    threads: int | None
    _training: _Training

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_training")

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Learn afresh from an array, a sparse matrix or a data frame, which may hold text and nulls.

        Rows with one value in `groups` share a validation fold under `alpha="auto"`.
        """
        if self.__sklearn_is_fitted__():
            del self._training
        X = checked_features(self, X, None, reset=True)
        y, names, parameters = checked_labels(self, X, y), _names_of(X), self._parameters()
        weights = checked_weights(y, sample_weight, self.class_weight, np.unique(y))
        weight = None if weights is None else unique_name("sample_weight", set(names or ()))
        group = None if groups is None else unique_name("groups", set(names or ()))
        extra = {name: values for name, values in ((weight, weights), (group, groups)) if name is not None}
        options = FitOptions(**parameters, seed=self._seed(), weight=weight, group=group)
        fitted, trainer = _trained(X, y, extra, options, RunOptions(threads=self.threads))
        self._training = _Training(_for_batches(parameters), names, trainer)
        self._training.model = warn_and_wrap(fitted)
        self.classes_ = np.array(fitted.layout.classes, dtype=y.dtype)
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learn from one more batch, as `streamlin.Trainer` does. `passes` and `tol` apply to `fit` alone.

        Without `classes`, a new class may come in any batch. With them, outputs have a column for each from
        the start, and any other label is an error.
        """
        before, parameters = vars(self).get("_training"), _for_batches(self._parameters())
        X = checked_features(self, X, before and before.names, reset=before is None)
        y, names = checked_labels(self, X, y), before.names if before else _names_of(X)
        checked = Trainer(**parameters, seed=self._seed())
        if before and before.trainer is None:
            message = "SGD cannot go on from an exact fit, so partial_fit starts afresh. Fit with solver='sgd'."
            warnings.warn(message, StreamlinWarning, stacklevel=2)
            before = None
        if before and before.parameters != parameters:
            raise UsageError("The parameters have changed since training began. Call fit, or use a clone.")
        known, declared = self._classes_after(before, y, classes)
        weights = checked_weights(y, sample_weight, self.class_weight, known)
        trainer = (before.trainer if before else checked).partial_fit(X, y, weights)
        self._training, self.classes_ = _Training(parameters, names, trainer, declared), known
        return self

    def _classes_after(self, before: _Training | None, y: np.ndarray, classes: Any) -> tuple[np.ndarray, bool]:
        """Return the classes once this batch is learnt, and whether they are declared."""
        found = np.union1d(self.classes_, y) if before else np.unique(y)
        if classes is None and not (before and before.declared):
            return found, False
        declared = self.classes_ if classes is None else np.unique(classes)
        if before and before.declared and not np.array_equal(declared, self.classes_):
            raise UsageError(f"classes must stay {listed(self.classes_.tolist())}, as on the earlier call.")
        if unknown_labels := np.setdiff1d(found, declared).tolist():
            raise DataError(f"y holds labels that are not in classes: {listed(unknown_labels)}.")
        return declared, True

    def _parameters(self) -> dict[str, Any]:
        parameters = {name: value for name, value in self.get_params().items() if name in _OPTIONS}
        if isinstance(self.class_weight, dict):
            parameters["class_weight"] = None
        return {"model": self._model, **parameters}

    def _seed(self) -> int:
        state = getattr(self, "random_state", 0)
        return int(state if isinstance(state, numbers.Integral) else check_random_state(state).randint(2**31 - 1))

    @property
    def model_(self) -> Model:
        """The streamlin model, to summarise, save or export."""
        check_is_fitted(self)
        return self._training.model

    @property
    def coef_(self) -> np.ndarray:
        """A column for each of `model_.feature_names_`: more than X has, if it has text, times or NaN."""
        return self._by_class(self.model_.coef_.T, 0.0).T

    @property
    def intercept_(self) -> np.ndarray:
        return self._by_class(self.model_.intercept_[None], -np.inf)[0]

    def predict(self, X: Any) -> np.ndarray:
        return self._apply(Model.predict, X).astype(self.classes_.dtype)

    def decision_function(self, X: Any) -> np.ndarray:
        """A score towards the second of two classes; for more classes, a column each."""
        scores = self._apply(Model.decision_function, X)
        scores = self._by_class(scores[:, None] if scores.ndim == 1 else scores, -np.inf)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def _apply(self, method: Any, X: Any, *arguments: Any) -> np.ndarray:
        model = self.model_
        X = checked_features(self, X, self._training.names, reset=False)
        return method(model, X, *arguments, threads=self.threads)

    def _by_class(self, values: np.ndarray, unseen: float) -> np.ndarray:
        """Return the model's columns, with `unseen` for the classes that have had no row yet."""
        seen = np.isin(self.classes_, self.model_.classes_)
        if seen.all():
            return values
        spread = np.full((len(values), len(seen)), unseen)
        spread[:, seen] = np.hstack([np.zeros_like(values), values]) if values.shape[1] == 1 else values
        return spread


class ProbabilisticClassifier(LinearClassifier):
    def predict_proba(self, X: Any) -> np.ndarray:
        return self._by_class(self._apply(Model.predict_proba, X), 0.0)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """From the scores, so that it stays finite where a probability rounds to 0."""
        from scipy.special import log_softmax

        scores = self.decision_function(X)
        return log_softmax(np.column_stack([np.zeros_like(scores), scores]) if scores.ndim == 1 else scores, 1)


def _names_of(X: Any) -> list[str] | None:
    return X.column_names if isinstance(X, pa.Table) else None


def _for_batches(parameters: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in parameters.items() if name not in _FOR_FIT_ONLY}


def _trained(
    X: Any, y: np.ndarray, extra: dict[str, Any], options: FitOptions, run: RunOptions
) -> tuple[Fitted, Trainer | None]:
    """Return the model, and a trainer that goes on from it."""
    states: list[Online] = []

    def learn_online(job: Job) -> list[Fitted]:
        progress = follow(job, [options])
        states.extend(progress.states)
        return [solve(states[0], progress.tally, job.design, progress.passes)]

    with open_source(X, y, extra=extra) as source:
        learner = learn_online if options.method.is_online else learn
        (fitted,) = train(source, options, run, SILENT, learner, screen_columns=False)
    # Later batches come without the weights and groups of these rows.
    design = replace(fitted.design, weight=None, group=None)
    unweighted = replace(fitted, design=design, options=replace(options, weight=None, group=None))
    state = states[0] if states else deepcopy(fitted.moments)
    return fitted, None if state is None else continuing(unweighted, state)
