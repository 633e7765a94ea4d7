"""X, y and weights, checked as scikit-learn checks them, in the form that the engine reads."""

from typing import Any

import numpy as np
import pyarrow as pa
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    assert_all_finite,
    check_array,
    check_consistent_length,
    column_or_1d,
    validate_data,
)

from streamlin.errors import UsageError
from streamlin.sources.tables import to_table
from streamlin.sources.vectors import library_of


def _is_frame(X: Any) -> bool:
    if isinstance(X, pa.Table | pa.RecordBatch):
        return True
    if not library_of(X) & {"pandas", "polars"} or len(getattr(X, "shape", ())) != 2:
        return False
    # scikit-learn makes a sparse matrix of a frame that is all sparse, but would make a mixed one dense.
    sparse = [str(dtype).startswith("Sparse") for dtype in X.dtypes]
    return not (sparse and all(sparse))


def checked_features(estimator: Any, X: Any, names: list[str] | None, reset: bool) -> Any:
    """A data frame stays a table, with its text and times, unless the estimator was fitted on an array.

    Columns go by position, as everywhere in scikit-learn, so a table takes the `names` that it was fitted on.
    """
    if not (_is_frame(X) and (reset or names)):
        return validate_data(estimator, X, reset=reset, accept_sparse="csr", ensure_all_finite="allow-nan")
    validate_data(estimator, X, reset=reset, skip_check_array=True)
    table = to_table(X, "X", keep_index=False)
    return table if reset else table.rename_columns(names)


def checked_labels(estimator: Any, X: Any, y: Any) -> np.ndarray:
    if y is None:
        raise ValueError(f"{type(estimator).__name__} requires y to be passed, but the target y is None.")
    labels = column_or_1d(y, warn=True)
    assert_all_finite(labels, input_name="y")
    check_classification_targets(labels)
    check_consistent_length(X, labels)
    return labels


def _row_weights(given: Any, rows: int) -> np.ndarray:
    if np.isscalar(given):
        given = np.full(rows, given)
    weights: np.ndarray = check_array(given, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != (rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but must hold one weight for each of {rows} rows.")
    if not weights.any():
        raise ValueError("Every sample_weight is zero, so there is no row to learn from.")
    return weights


def checked_weights(labels: np.ndarray, sample_weight: Any, class_weight: Any, classes: np.ndarray) -> Any:
    """Return the row weights times those of a dict of class weights, or None. The engine does "balanced" itself."""
    weights = None if sample_weight is None else _row_weights(sample_weight, len(labels))
    if not isinstance(class_weight, dict):
        return weights
    seen, codes = np.unique(labels, return_inverse=True)
    # A fold may lack a class; a weight that is spare while a class has none is a misspelling.
    known = set(classes.tolist())
    if class_weight.keys() - known and known - class_weight.keys():
        raise UsageError(f"class_weight names {list(class_weight)}, but the classes are {classes.tolist()}.")
    by_row = np.array([class_weight.get(label, 1) for label in seen.tolist()], dtype=float)[codes]
    return by_row if weights is None else weights * by_row
