"""Warnings about values that a model met in scoring and never in training, with what it made of them."""

from collections.abc import Sequence

from streamlin.encoding.tally import Tally, undefined_warnings
from streamlin.model.fitted import Fitted
from streamlin.terms.base import MISSING
from streamlin.terms.levels import level_order
from streamlin.wording import counted


def unseen_warnings(models: Sequence[Fitted], tally: Tally, where: str = "") -> list[str]:
    """Warn of the values that `tally` counted as unseen or undefined while these models scored the rows."""
    messages = [
        f"Column {name!r} has {counted(count, 'value')}{where} never seen in training. {_how_scored(models, name)}"
        for name, count in sorted(tally.unseen.items())
        if count
    ]
    messages += undefined_warnings(tally, where)
    return messages + [
        f"Column {name!r} has {counted(count, 'null')}{where}, and had none in training. {_how_scored(models, name)}"
        for name, count in sorted(tally.unseen_nulls.items())
        if count
    ]


def _how_scored(models: Sequence[Fitted], name: str) -> str:
    alike = {_zero_levels(model, name) for model in models}
    if len(alike) == 1 and (levels := alike.pop()):
        return f"Each is scored as {levels}, whose coefficient is 0."
    return "Each is scored with coefficient 0."


def _zero_levels(model: Fitted, name: str) -> str | None:
    """Name the level whose coefficient is 0, such as the reference, or one such level for each part of a time."""
    found = []
    for (column, part), positions in model.layout.groups.items():
        if part != MISSING and name in (column, f"{column}.{part}"):
            zeros = [level for level, position in positions.items() if not model.theta[position].any()]
            if not zeros:
                return None
            found.append(f"{part} {min(zeros, key=level_order)!r}")
    return ", ".join(found) or None
