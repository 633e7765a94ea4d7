"""Wald tests and intervals, for a fit whose standard errors are valid."""

import math
from dataclasses import dataclass

import numpy as np

from streamlin.model.fitted import Fitted
from streamlin.options import FitOptions

CONFIDENCE = 0.95
_NORMAL_QUANTILE = 1.959963984540054


@dataclass(frozen=True)
class Inference:
    """Each array has the shape of `Fitted.theta`, with NaN for a coefficient that has no standard error."""

    statistic_name: str  # "z" or "t"
    std_error: np.ndarray
    statistic: np.ndarray
    p_value: np.ndarray
    low: np.ndarray
    high: np.ndarray
    odds_ratio: np.ndarray | None  # for logistic regression

    @property
    def odds_interval(self) -> tuple[np.ndarray, np.ndarray]:
        with np.errstate(over="ignore"):
            return np.exp(self.low), np.exp(self.high)

    def columns(self) -> dict[str, np.ndarray]:
        """Return the figures under the names that the JSON and `Model.coefficients` give them."""
        columns = {"std_error": self.std_error, self.statistic_name: self.statistic, "p_value": self.p_value}
        columns |= {"ci_low": self.low, "ci_high": self.high}
        if self.odds_ratio is not None:
            low, high = self.odds_interval
            columns |= {"odds_ratio": self.odds_ratio, "odds_ratio_low": low, "odds_ratio_high": high}
        return columns


def penalty_biases(options: FitOptions) -> str:
    """Say why a penalised fit has no standard errors."""
    penalty = "A penalty" if options.alpha is not None else "The default penalty"
    clustered = "" if options.group is None else f" for errors clustered by {options.group!r}"
    return f"{penalty} biases the coefficients; fit with --alpha 0{clustered}."


def inference_of(fitted: Fitted) -> Inference | None:
    errors, freedom = fitted.std_error, fitted.degrees_of_freedom
    if errors is None:
        return None
    coef = fitted.raw_theta()
    with np.errstate(all="ignore"):
        statistic = coef / errors
        odds = np.where(np.isnan(errors), np.nan, np.exp(coef))
    if freedom is None:
        p_value = np.vectorize(math.erfc, otypes=[float])(np.abs(statistic) / math.sqrt(2))
        reach = _NORMAL_QUANTILE * errors
    else:
        from scipy.special import stdtr, stdtrit

        p_value = 2 * stdtr(freedom, -np.abs(statistic))
        reach = stdtrit(freedom, (1 + CONFIDENCE) / 2) * errors
    name = "z" if freedom is None else "t"
    logistic = fitted.options.method.fits_log_loss
    return Inference(name, errors, statistic, p_value, coef - reach, coef + reach, odds if logistic else None)
