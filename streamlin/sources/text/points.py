"""Numbers such as 1.400, which is 1400 where the decimal mark is a comma."""

from collections.abc import Sequence

import pyarrow as pa

from streamlin.sources.text.compute import matches
from streamlin.sources.text.shapes import CellProfile, Shape

_GROUPED = r"[^\d.,]*[1-9]\d{0,2}\.\d{3}[^\d.,]*"
_POINTED = r"[^,]*\.\d[^,]*"
_SEVERAL_POINTS = r".*\..*\..*"


def doubtful_cell(cells: pa.Array) -> str | None:
    """Return the first cell with a point, if every such cell could be a whole number in thousands."""
    pointed = cells.filter(matches(cells, _POINTED))
    return str(pointed[0].as_py()) if len(pointed) and not matches(pointed, _GROUPED).false_count else None


def are_points_in_doubt(profiles: Sequence[CellProfile], delimiter: str) -> bool:
    """Whether the file looks like one with decimal commas, and no number shows that its point is a decimal mark."""
    numeric = [profile for profile in profiles if delimiter != "," and profile.kind() == "number"]
    if not numeric or not (delimiter == ";" or any(Shape.COMMA in profile.shapes for profile in numeric)):
        return False
    cells = pa.concat_arrays([profile.cells for profile in numeric])
    return not matches(cells.filter(matches(cells, _POINTED)), f"{_GROUPED}|{_SEVERAL_POINTS}").false_count
