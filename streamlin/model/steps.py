"""What a model of SGD or the perceptron keeps so that it can go on stepping."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from streamlin.terms.primitives import Level


@dataclass(frozen=True, kw_only=True, eq=False)
class Steps:
    """Plain arrays, so that opening a model loads no kernel. `learners.online.resuming` makes and checks them."""

    scaling: dict[str, Any]  # the fields of a Scaling
    chain: dict[str, Any]  # those of a Chain, but for its table
    met: tuple[Level, ...]
    # Of the table, only the features that some row has had: a bit for each position in the model's layout.
    seen: np.ndarray
    # For each of those, or one number for all. The sums of the sparse features follow from the model's means.
    settled: np.ndarray
    reach: np.ndarray
    planes: np.ndarray
    dense_sums: np.ndarray
    weight: float  # of the rows, each counted once however many passes it was in
    unfaded: int
