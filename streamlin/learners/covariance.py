"""From the covariance of the free coefficients to the errors that a model holds."""

from dataclasses import replace

import numpy as np

from streamlin.learners.parametrization import Parametrization
from streamlin.learners.term_fits import band_of
from streamlin.model.fitted import Fitted
from streamlin.model.means import means_of


def with_covariance(
    fitted: Fitted, parametrization: Parametrization, root: np.ndarray, unbounded: np.ndarray | None = None
) -> Fitted:
    """rootᵀ root is the covariance of the free coefficients of each free score in turn, about the model's centre.

    `unbounded` has the shape of theta, and marks the coefficients that have no finite estimate and so get no error.
    """
    layout, free = fitted.layout, parametrization.free
    errors, band = np.full((2, *fitted.theta.shape), np.nan)
    raw_roots = []
    for output, own in enumerate(np.hsplit(root, max(len(layout.classes) - 1, 1))):
        raw = np.zeros((len(root), layout.width))
        raw[:, free] = own
        if parametrization.intercept_row is None:
            raw[:, 0] -= raw[:, 1 : 1 + layout.dense] @ fitted.centre
        if unbounded is not None:
            raw[:, unbounded[:, output]] = 0
        elif layout.keys:
            band[:, output] = band_of(layout, means_of(fitted), raw.T @ raw)
        sizes = np.sqrt(np.einsum("ij,ij->j", raw, raw))
        errors[sizes > 0, output] = sizes[sizes > 0]
        raw_roots.append(raw[:, sizes > 0])
    estimated = np.hstack(raw_roots)
    kind = fitted.options.error_kind
    report = replace(fitted.report, std_errors=kind, no_inference=None)
    # The bands of the model's own errors are known already.
    fitted = fitted if kind == "model" else replace(fitted, band=band)
    return replace(fitted, report=report, std_error=errors, covariance=estimated.T @ estimated)
