"""The covariance of a model's coefficients, and the joint test of each term that follows from it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streamlin.design.naming import positions_by_term, public_positions
from streamlin.model.fitted import Fitted
from streamlin.solvers.cholesky import factor

# Past this, the correlations of a term's coefficients are singular but for rounding.
_SINGULAR = 1e11


class JointTest(NamedTuple):
    """Wald's test that all of a term's coefficients are zero, for every class."""

    chi2: float
    df: int
    p_value: float


def covariance_of(fitted: Fitted) -> np.ndarray | None:
    """Return that of the raw coefficients which have an error, with all of one output before those of the next."""
    moments = fitted.moments
    if fitted.covariance is not None or fitted.std_error is None or moments is None:
        return fitted.covariance
    # The model's own errors in a linear regression follow from its moments, so the matrix is not stored.
    errors = fitted.std_error[:, 0]
    estimated = np.flatnonzero(np.isfinite(errors))
    centres = np.pad(fitted.centre, (1, len(errors) - 1 - len(fitted.centre)))[estimated]
    gram = moments.gram()
    matrix = gram[np.ix_(estimated, estimated)]
    if not fitted.options.intercept:
        shift = np.outer(centres, gram[0, estimated] + centres * moments.weight / 2)
        matrix += shift + shift.T
    root = factor(matrix, np.inf).root
    if fitted.options.intercept and len(estimated):
        root[:, 0] -= root @ centres
    root *= errors[estimated] / np.linalg.norm(root, axis=0)
    return root.T @ root


def public_covariance(fitted: Fitted) -> np.ndarray | None:
    """Return the matrix over the intercept and features of each output in turn, with NaN where there is no error."""
    covariance = covariance_of(fitted)
    if covariance is None:
        return None
    rows = _rows_in_covariance(fitted)[np.append(0, public_positions(fitted.layout))].T.ravel()
    return np.pad(covariance, (0, 1), constant_values=np.nan)[np.ix_(rows, rows)]


def _rows_in_covariance(fitted: Fitted) -> np.ndarray:
    """Return an array shaped as theta, with −1 for a coefficient without an error."""
    assert fitted.std_error is not None
    estimated = np.isfinite(fitted.std_error.T)
    return np.where(estimated, np.cumsum(estimated).reshape(estimated.shape) - 1, -1).T


def joint_tests(fitted: Fitted) -> dict[str, JointTest]:
    """Test each term for which that is valid. Coefficients without an error take no part."""
    if fitted.std_error is None:
        return {}
    covariance, rows, coef = covariance_of(fitted), _rows_in_covariance(fitted), fitted.raw_theta()
    by_term = positions_by_term(fitted.layout)
    users = np.bincount(np.concatenate([np.zeros(0, np.intp), *by_term.values()]), minlength=len(coef))
    most = np.inf if fitted.report.groups is None else fitted.report.groups - 1
    tail_chance, tests = _tail_chance(fitted), {}
    for name, positions in by_term.items():
        estimated = rows[positions] >= 0
        own, values = rows[positions][estimated], coef[positions][estimated]
        if not 0 < len(own) <= most or (users[positions] > 1).any():
            continue
        errors = fitted.std_error[positions][estimated]
        if not errors.all():  # A fit without residuals leaves no noise to test against.
            continue
        if len(own) == 1:
            whitened = values / errors
        elif covariance is None or (factored := factor(covariance[np.ix_(own, own)], _SINGULAR)).dependent.any():
            continue
        else:
            whitened = factored.root @ values
        chi2 = float(whitened @ whitened)
        tests[name] = JointTest(chi2, len(own), float(tail_chance(len(own), chi2)))
    return tests


def _tail_chance(fitted: Fitted) -> Callable[[int, float], float]:
    """Where single coefficients have t tests, terms have the F tests that agree with them."""
    from scipy.special import chdtrc, fdtrc

    if fitted.degrees_of_freedom is None:
        return chdtrc
    return lambda df, chi2: fdtrc(df, fitted.degrees_of_freedom, chi2 / df)
