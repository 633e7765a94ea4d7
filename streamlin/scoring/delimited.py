"""Batches as CSV or TSV, in which users' text stays text."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamlin import arrays
from streamlin.errors import UsageError
from streamlin.reporting.typesetting import visible

# A spreadsheet would run such a cell as a formula, unless it is a signed number or a sign alone.
_FORMULA = r"^(?:[\t\r]|\s*[=+\-@＝＋－＠])"
_HARMLESS = r"^ *[+-](?:[\d.,]+(?:[eE][+-]?\d+)?)? *$"
# Any separator, since a spreadsheet may split at another than ours.
_NEEDS_QUOTES = r'[",;\t\r\n]|^ | $|^$'


def check_printable(schema: pa.Schema) -> None:
    for field in schema:
        kind = arrays.value_type(field.type)
        simple = pa.types.is_boolean(kind) or (pa.types.is_temporal(kind) and not pa.types.is_interval(kind))
        if not (simple or arrays.is_text(kind) or arrays.is_number(kind)):
            raise UsageError(f"CSV cannot hold column {field.name!r} ({kind}). Write Parquet: -o FILE.parquet.")


def _texts(*texts: str) -> pa.Array:
    return arrays.levels_to_arrow(texts).cast(pa.large_string())


@dataclass(frozen=True)
class Delimited:
    delimiter: str
    for_terminal: bool = False

    def header(self, names: Sequence[str]) -> bytes:
        return (self.delimiter.join(self._text_cells(_texts(*names)).to_pylist()) + "\n").encode()

    def lines(self, batch: pa.RecordBatch) -> pa.Buffer:
        delimiter, line_end, nothing = _texts(self.delimiter, "\n", "")
        *cells, last = map(self._cells, batch.columns)
        options = pc.JoinOptions(null_handling="replace")
        last = pc.binary_join_element_wise(last, nothing, line_end, options=options)
        _, offsets, content = pc.binary_join_element_wise(*cells, last, delimiter, options=options).buffers()
        return content.slice(0, int(np.frombuffer(offsets, np.int64)[batch.num_rows]))

    def _cells(self, column: pa.Array) -> pa.Array:
        if not arrays.is_text(arrays.value_type(column.type)):
            return arrays.plain(column).cast(pa.large_string())
        # Labels repeat, so each is looked at once.
        encoded = arrays.plain(column).dictionary_encode()
        return self._text_cells(encoded.dictionary.cast(pa.large_string())).take(encoded.indices)

    def _text_cells(self, cells: pa.Array) -> pa.Array:
        nothing, apostrophe, quote = _texts("", "'", '"')
        if self.for_terminal and len(cells):
            cells = _texts(*map(visible, cells.to_pylist()))
        if (suspect := pc.match_substring_regex(cells, _FORMULA)).true_count:
            runs = pc.and_not(suspect, pc.match_substring_regex(cells, _HARMLESS))
            cells = pc.if_else(runs, pc.binary_join_element_wise(apostrophe, cells, nothing), cells)
        if (awkward := pc.match_substring_regex(cells, _NEEDS_QUOTES)).true_count:
            quoted = pc.binary_join_element_wise(quote, pc.replace_substring(cells, '"', '""'), quote, nothing)
            cells = pc.if_else(awkward, quoted, cells)
        return cells
