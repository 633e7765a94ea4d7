"""What to tell the user of cells that can be read in two ways."""

from collections.abc import Iterable

import pyarrow as pa

from streamlin.sources.base import POINTS_KEY, QUOTED_KEY
from streamlin.wording import listed


def two_readings(cell: str) -> str:
    return (
        f"{cell!r} can be read in two ways. Pass --decimal ',' if its point marks thousands, "
        "or --decimal '.' if it marks decimals."
    )


def quote_warnings(schema: pa.Schema, names: Iterable[str]) -> list[str]:
    wanted = set(names)
    if not (quoted := [each.name for each in schema if each.name in wanted and QUOTED_KEY in (each.metadata or {})]):
        return []
    return [
        f"Read the whole numbers in {listed(quoted)} as categories, since they are in quotes, but so is every number "
        "here. Write quantities without quotes, or name codes in --categorical."
    ]


def point_warnings(schema: pa.Schema, names: Iterable[str]) -> list[str]:
    wanted = set(names)
    cells = {each.name: each.metadata[POINTS_KEY] for each in schema if POINTS_KEY in (each.metadata or {})}
    if not (doubted := [name for name in cells if name in wanted]):
        return []
    return [f"Read the points in {listed(doubted)} as decimal marks, but {two_readings(cells[doubted[0]].decode())}"]
