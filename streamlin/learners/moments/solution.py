"""What a one-pass method makes of the moments."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass(frozen=True, kw_only=True)
class Solution:
    """The module of a one-pass method returns this from `solve(moments, options, folds)`.

    `folds` holds the moments of each fold of the rows if the penalty is chosen by validation.
    """

    theta: np.ndarray
    spread: np.ndarray
    model_fields: dict[str, Any] = field(default_factory=dict)  # further fields of `Fitted`
    report_fields: dict[str, Any] = field(default_factory=dict)  # further fields of its `Report`
