"""What became of the rows that were read."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from streamlin.wording import counted

_SHOWN = 8


@dataclass(frozen=True)
class Tally:
    used: int = 0
    unlabelled: int = 0
    incomplete: int = 0  # dropped for a null feature
    weightless: int = 0
    other_side: int = 0  # of the holdout
    unseen: dict[str, int] = field(default_factory=dict)  # by term: values that the model does not know
    unseen_nulls: dict[str, int] = field(default_factory=dict)  # by column that had none in training
    bad_rows: int = 0  # left out by --skip-bad-rows before they became rows, so not among those read
    undefined: dict[str, int] = field(default_factory=dict)  # by expression: rows in which it has no value
    filtered: int = 0  # by --where
    offset_sum: float = 0.0  # weighted, over the rows that were used
    offset_weight: float = 0.0  # of those rows, if they have offsets

    @property
    def skipped(self) -> int:
        return self.unlabelled + self.incomplete + self.weightless

    @property
    def read(self) -> int:
        return self.used + self.skipped + self.other_side + self.filtered

    def report_fields(self) -> dict[str, Any]:
        """Return the counts under the names that a fit's report has for them."""
        return {
            "rows": self.used,
            "skipped_rows": self.skipped,
            "held_out_rows": self.other_side,
            "filtered_rows": self.filtered,
            "offset_sum": self.offset_sum,
            "offset_weight": self.offset_weight,
        }

    def merge(self, other: "Tally") -> "Tally":
        return Tally(
            self.used + other.used,
            self.unlabelled + other.unlabelled,
            self.incomplete + other.incomplete,
            self.weightless + other.weightless,
            self.other_side + other.other_side,
            dict(Counter(self.unseen) + Counter(other.unseen)),
            dict(Counter(self.unseen_nulls) + Counter(other.unseen_nulls)),
            self.bad_rows + other.bad_rows,
            dict(Counter(self.undefined) + Counter(other.undefined)),
            self.filtered + other.filtered,
            self.offset_sum + other.offset_sum,
            self.offset_weight + other.offset_weight,
        )


def bad_row_warnings(bad_rows: int) -> list[str]:
    if not bad_rows:
        return []
    return [f"Skipped {counted(bad_rows, 'row')} with too few or too many cells, or bad JSON (--skip-bad-rows)."]


def undefined_warnings(tally: Tally, where: str = "") -> list[str]:
    """Tell of the expressions that had no value in rows in which their columns had one."""
    counts = [f"{text!r} in {counted(rows, 'row')}" for text, rows in sorted(tally.undefined.items())]
    if not counts:
        return []
    rest = f" and {len(counts) - _SHOWN:,} more" if len(counts) > _SHOWN else ""
    return [f"Undefined{where}, and so taken as missing: {', '.join(counts[:_SHOWN])}{rest}."]
