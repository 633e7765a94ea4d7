"""What a model computes for a row, and the requests that it must refuse."""

import math
import numbers

import numpy as np

from streamlin.design.layout import Layout
from streamlin.errors import UsageError
from streamlin.model.fitted import Fitted
from streamlin.model.scorer import Scorer
from streamlin.terms.levels import level_text


def scorer_of(fitted: Fitted, threshold: float | None = None, layout: Layout | None = None) -> Scorer:
    """Return the model's scorer, for blocks in its own layout or in the wider `layout`."""
    theta = fitted.theta
    if layout is not None and layout is not fitted.layout:
        theta = fitted.layout.moved(theta, layout, "f-")
    classes = () if fitted.design.numeric_target else fitted.layout.classes
    return Scorer(
        fitted.centre, theta, classes, fitted.has_probabilities, _cutoff(fitted, threshold), fitted.target_mean
    )


def _cutoff(fitted: Fitted, threshold: float | None) -> float:
    if threshold is None:
        return 0.0
    if len(fitted.layout.classes) != 2:
        has = "predicts a number" if fitted.design.numeric_target else f"has {len(fitted.layout.classes):,}"
        raise UsageError(f"--threshold applies to two classes, and this model {has}; leave it out.")
    if not isinstance(threshold, numbers.Real) or not math.isfinite(threshold):
        raise UsageError(f"--threshold must be a number, not {threshold!r}.")
    if not fitted.has_probabilities:
        return float(threshold)
    if not 0 <= threshold <= 1:
        raise UsageError(f"--threshold must be a probability from 0 to 1, not {threshold!r}.")
    with np.errstate(divide="ignore"):
        return float(np.log(float(threshold)) - np.log(1 - float(threshold)))


def projector_of(fitted: Fitted, components: int | None) -> Scorer:
    """Return a scorer whose scores are the first `components` of Fisher's coordinates."""
    if fitted.fisher is None:
        raise UsageError(f"Fisher coordinates need --model lda, and this model is {fitted.options.model}.")
    most = fitted.fisher.shape[1]
    if not most:
        raise UsageError("This model has no Fisher coordinates: its classes have the same means.")
    if components is not None and not (isinstance(components, numbers.Integral) and 1 <= components <= most):
        raise UsageError(
            f"--components must be a whole number from 1 to {most}, the directions that this model has, "
            f"not {components!r}."
        )
    return Scorer(fitted.centre, np.ascontiguousarray(fitted.fisher[:, :components]))


def require_probabilities(fitted: Fitted) -> None:
    if not fitted.has_probabilities:
        raise UsageError(
            f"A {fitted.options.model} model has no probabilities: {fitted.options.method.why_no_probabilities}."
        )


def output_names(fitted: Fitted) -> list[str]:
    """Name the columns that `predict` writes after the kept ones."""
    labels = [level_text(label) for label in fitted.layout.classes]
    if fitted.has_probabilities:
        return ["prediction", *(f"p_{label}" for label in labels)]
    return ["prediction", *(["score"] if len(labels) == 2 else [f"score_{label}" for label in labels])]
