"""The parts of the calendar from seconds since 1970, in the integer arithmetic of ONNX."""

import numpy as np

from streamlin.exports.onnx_graph import Graph
from streamlin.exports.zones import DAY, offset_changes

_THURSDAY = 3  # of 1970-01-01
_DAYS_BEFORE_1970 = 719_468  # since 1 March of the year 0
_DAYS_IN_400_YEARS, _DAYS_IN_4_YEARS, _DAYS_IN_5_MONTHS = 146_097, 1461, 153


def local_seconds(graph: Graph, value: str, zone: str | None) -> str:
    """Return whole seconds on the clock of the zone. A missing time gets those of the start of 1970."""
    seconds = graph.cast(graph("Floor", graph("Where", graph("IsNaN", value), 0.0, value)), np.int64)
    if zone is None:
        return seconds
    changes, offsets = offset_changes(zone)
    return graph("Add", seconds, graph.step(seconds, np.array(changes), offsets) if changes else offsets[0])


def calendar_part(graph: Graph, seconds: str, part: str) -> str:
    # Mod takes the sign of its divisor while Div truncates, so nothing negative is ever divided inexactly.
    of_day = graph("Mod", seconds, DAY)
    if part == "hour":
        return graph("Div", of_day, 3600)
    days = graph("Div", graph("Sub", seconds, of_day), DAY)
    match part:
        case "date":
            return days
        case "weekday":
            return graph("Mod", graph("Add", days, _THURSDAY), 7)
        case "month":
            return _month(graph, days)
    raise NotImplementedError(f"ONNX has no calendar part {part!r}.")


def _month(graph: Graph, days: str) -> str:
    """The Gregorian month, by way of years that start in March, which puts the leap day last."""
    day = graph("Add", days, _DAYS_BEFORE_1970)
    for cycle in (_DAYS_IN_400_YEARS, _DAYS_IN_4_YEARS):  # the day of its century, then of its year
        day = graph("Div", graph("Mod", graph("Add", graph("Mul", day, 4), 3), cycle), 4)
    from_march = graph("Div", graph("Add", graph("Mul", day, 5), 2), _DAYS_IN_5_MONTHS)
    return graph("Add", graph("Mod", graph("Add", from_march, 2), 12), 1)
