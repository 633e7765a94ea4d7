"""`evaluate --held-out`: whether these are the rows that the model's holdout kept back.

A model stores the figures of its holdout, and the same rows must give them again. That recognises the data by its
content, wherever it has been copied and in whichever format, and also for models saved by 1.0.0.
"""

import math
from collections.abc import Mapping
from typing import Any

from streamlin.encoding.tally import Tally
from streamlin.errors import DataError, UsageError
from streamlin.model.fitted import Fitted
from streamlin.wording import counted

# These allow for numbers that have been through text, and for ranks that were thinned in other batches.
_SUMS = {"log_loss": 1e-6, "rmse": 1e-6, "mae": 1e-6}
_RANKS = 1e-3


def require_holdout(fitted: Fitted) -> None:
    if fitted.design.holdout is None:
        raise UsageError("--held-out needs a model that was fitted with --holdout, and this one kept no rows back.")


def unchecked(name: str, reason: str) -> list[str]:
    return [f"--held-out cannot check that {name} is the model's own data: {reason}."]


def check_own_data(fitted: Fitted, name: str, results: Mapping[str, Any], tally: Tally) -> list[str]:
    """Refuse, or return a warning, unless these results of the holdout are those that the model recorded."""
    recorded = fitted.report.holdout
    if recorded is None:
        return unchecked(name, "the model has no figures of its holdout")
    if difference := _difference(recorded, results):
        message = f"{name} is not the data that this model was fitted on: {difference}."
        if isinstance(fitted.design.holdout, float) and fitted.design.group is None:
            raise DataError(
                f"{message} A random holdout goes by the rows' places, so --held-out needs the same rows in the "
                "same files and order. For new data, leave it out."
            )
        if isinstance(fitted.design.holdout, float):
            return [f"{message} These are the groups of {fitted.design.group!r} that its holdout would keep back."]
        return [f"{message} These are the rows that its holdout would keep back."]
    trained = fitted.report.rows + fitted.report.skipped_rows - fitted.report.earlier_rows
    if tally.other_side + tally.bad_rows != trained and tally.other_side != fitted.report.rows:
        return [
            f"{name} has the model's held-out rows, but {counted(tally.other_side, 'other row')} "
            f"where the fit read {trained:,}."
        ]
    return []


def _difference(recorded: Mapping[str, Any], found: Mapping[str, Any]) -> str | None:
    if recorded["rows"] != found["rows"]:
        return f"the holdout had {counted(recorded['rows'], 'row')}, and here has {found['rows']:,}"
    supports = zip(recorded.get("support", ()), found.get("support", ()), strict=True)
    compared = [(a, b, 0 if recorded.get("weight") is None else 1e-6) for a, b in supports]
    compared += [(recorded.get(key), found.get(key), tolerance) for key, tolerance in _SUMS.items()]
    compared.append((recorded.get("auc"), found.get("auc"), _RANKS))
    if found.get("threshold") is None:
        compared.append((recorded.get("accuracy"), found.get("accuracy"), 1e-6))
    for before, now, tolerance in compared:
        if before is not None and (now is None or not math.isclose(before, now, rel_tol=tolerance, abs_tol=1e-12)):
            return "the holdout has as many rows, but with other labels, weights or features"
    return None
