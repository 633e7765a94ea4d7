"""Hash buckets named by what fell into them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamlin.model.bucket_values import BucketValue
from streamlin.model.fitted import Fitted
from streamlin.reporting.typesetting import shortened

_SHOWN_VALUES, _VALUE_WIDTH = 2, 32
_NOTE = "After a hash bucket come the commonest values that a sample of the rows had in it, or else its column."


def _by_bucket(fitted: Fitted) -> dict[int, list[BucketValue]]:
    found: dict[int, list[BucketValue]] = {}
    for value in fitted.bucket_values:
        found.setdefault(value.bucket, []).append(value)
    return found


def with_values(fitted: Fitted, positions: np.ndarray, names: Sequence[str]) -> list[str]:
    """Return the names of the features at these positions, with what is known of each bucket after it."""
    layout, values = fitted.layout, _by_bucket(fitted)
    ranges = layout.bucket_ranges
    labels = list(names)
    for index in np.flatnonzero((positions >= layout.buckets_start) & (positions < layout.sparse_start)).tolist():
        position = int(positions[index])
        if known := values.get(position - layout.buckets_start):
            shown = [shortened(value.name, _VALUE_WIDTH) for value in known[:_SHOWN_VALUES]]
            labels[index] += f" {', '.join(shown)}{', …' * (len(known) > _SHOWN_VALUES)}"
        elif len(owners := [name for name, own in ranges.items() if position in own]) == 1:
            labels[index] += f" {shortened(owners[0], _VALUE_WIDTH)}"
    return labels


def bucket_note(fitted: Fitted) -> str:
    return _NOTE if fitted.bucket_values else ""


def bucket_facts(fitted: Fitted) -> dict[str, list[dict[str, Any]]]:
    """Return the sampled values by the name of their bucket's feature."""
    return {
        f"hash[{bucket}]": [{"term": value.term, "value": value.name, "rows": value.rows} for value in values]
        for bucket, values in _by_bucket(fitted).items()
    }
