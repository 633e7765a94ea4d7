"""Everything that a fit produces, as the model file holds it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streamlin.design.design import Design
from streamlin.design.layout import Layout
from streamlin.encoding.tally import Tally
from streamlin.model.bucket_values import BucketValue
from streamlin.model.steps import Steps
from streamlin.options import FitOptions
from streamlin.states.moments import Moments
from streamlin.storage import check_shape


@dataclass(frozen=True, kw_only=True)
class Report:
    """How the fit went."""

    solver: str  # newton, lbfgs, gd or sgd; "direct" for a one-pass model; "perceptron"
    rows: int
    skipped_rows: int = 0
    held_out_rows: int = 0
    filtered_rows: int = 0  # by --where
    earlier_rows: int = 0  # of `rows` and `skipped_rows`, those that came with the model of --init
    passes: int = 1
    converged: bool | None = None
    alpha: float | None = None  # as used, so never "auto"
    l1_ratio: float | None = None
    shrinkage: float | None = None
    objective: float | None = None
    distance: float | None = None  # estimated, from the optimum, in standard errors
    progressive_loss: float | None = None  # log loss for sgd, error rate for the perceptron
    curve: tuple[tuple[float, float], ...] = ()  # (passes so far, objective or progressive loss)
    path: tuple[dict[str, float], ...] = ()  # of --alpha auto: alpha, validation loss and nonzeros
    holdout: dict[str, Any] | None = None  # as `evaluate` gives it
    no_inference: str | None = None  # why there are no standard errors
    std_errors: str = "model"  # their kind, where there are any: "model", "robust" (HC0) or "clustered"
    groups: int | None = None  # by which they are clustered
    notes: tuple[str, ...] = ()  # choices made for the user, to be shown first
    warnings: tuple[str, ...] = ()
    seconds: float = 0.0
    resumed: bool = False
    # The weighted sum of the training rows' offsets and their weight, which merge where a mean would not.
    offset_sum: float = 0.0
    offset_weight: float = 0.0

    def tally(self) -> Tally:
        """The rows of the fit, for one that goes on from it."""
        return Tally(
            self.rows,
            self.skipped_rows,
            other_side=self.held_out_rows,
            filtered=self.filtered_rows,
            offset_sum=self.offset_sum,
            offset_weight=self.offset_weight,
        )


@dataclass(frozen=True)
class TermFit:
    """How strongly a term was penalised, and the effective degrees of freedom that this left it."""

    name: str
    alpha: float
    df: float


@dataclass(frozen=True)
class Deviance:
    """Twice the summed log loss of the training rows or, for a numeric target, their sum of squared errors."""

    residual: float
    null: float | None  # of the model with only an intercept, and any offset
    parameters: float | None  # under a penalty, the effective number
    weight: float  # of the rows


@dataclass(frozen=True, kw_only=True, eq=False)
class Fitted:
    """Scores are Z theta, for Z = (1, dense − centre, tail) in the coordinates of `layout`.

    Scoring about the centre keeps the digits that a raw intercept would lose to a column near 1e9.
    """

    design: Design
    layout: Layout  # sorted
    options: FitOptions
    centre: np.ndarray  # each dense column's mean, which a missing value becomes
    theta: np.ndarray  # one column for two classes or a numeric target, else one a class
    spread: np.ndarray  # each coordinate's standard deviation
    class_shares: np.ndarray  # of the training weight, before any balancing
    report: Report
    std_error: np.ndarray | None = None  # of `raw_theta`; NaN for a coefficient that is held at zero or unbounded
    degrees_of_freedom: float | None = None  # of the residuals, where tests use Student's t
    fisher: np.ndarray | None = None  # Z fisher are the discriminant coordinates
    fisher_shares: np.ndarray | None = None  # of the between-class variance
    moments: Moments | None = None  # of a one-pass model, to merge it or solve it again
    steps: Steps | None = None  # of an online model, to go on stepping
    target_mean: float = 0.0  # of a numeric target
    means: np.ndarray | None = None  # of each coordinate over the training rows, which for a level is its share
    term_fits: tuple[TermFit, ...] = ()  # where the fit could tell
    # For the knots and levels of a term: the standard error of each coefficient less the term's mean over the rows.
    band: np.ndarray | None = None
    bucket_values: tuple[BucketValue, ...] = ()  # by bucket, and within one the commonest first
    # These two are None where the moments give them: see `model.covariance` and `model.deviance`.
    covariance: np.ndarray | None = None  # of the raw coefficients that have an error, output by output
    deviance: Deviance | None = None

    def __post_init__(self) -> None:
        width, classes = self.layout.width, len(self.layout.classes)
        if self.layout.terms != self.design.terms or (classes < 2 and not self.design.numeric_target):
            raise ValueError("the layout does not match the design")
        if self.layout.buckets != self.design.empty_layout().buckets:
            raise ValueError("the layout does not match the design")
        check_shape(self.centre, self.layout.dense)
        check_shape(self.theta, width, classes if classes > 2 else 1)
        check_shape(self.spread, width)
        check_shape(self.class_shares, classes)
        if self.std_error is not None:
            check_shape(self.std_error, *self.theta.shape)
        if self.covariance is not None:
            side = 0 if self.std_error is None else int(np.isfinite(self.std_error).sum())
            check_shape(self.covariance, side, side)
        if self.means is not None:
            check_shape(self.means, width)
        if self.band is not None:
            check_shape(self.band, *self.theta.shape)
        if self.fisher is not None:
            check_shape(self.fisher, width, self.fisher.shape[-1])

    @property
    def has_probabilities(self) -> bool:
        return self.options.method.output == "probabilities"

    def without_errors(self, reason: str) -> "Fitted":
        return replace(self, report=replace(self.report, no_inference=reason))

    def raw_theta(self) -> np.ndarray:
        """The coefficients of (1, dense, tail): its first row is the intercept in raw units."""
        raw = self.theta.copy()
        raw[0] = raw[0] - self.centre @ raw[1 : 1 + len(self.centre)] if self.options.intercept else 0.0
        return raw
