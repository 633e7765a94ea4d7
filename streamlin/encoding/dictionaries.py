"""A dictionary column is encoded an entry at a time, and its rows then look their codes up."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from streamlin import arrays
from streamlin.kernels import sparse

# With more entries than this for each row, visiting them all costs more than it saves.
ENTRIES_A_ROW = 8

ToRows = Callable[[np.ndarray], np.ndarray]


def distinct_part(array: pa.Array) -> tuple[pa.Array, ToRows]:
    """The values that need a code, and a function from their codes to the rows'. -1 stands for missing.

    Entries that no row uses are left out, or they would become levels.
    """
    if not pa.types.is_dictionary(array.type) or len(array.dictionary) > ENTRIES_A_ROW * len(array):
        return arrays.plain(array), lambda codes: codes
    entries = arrays.plain(array.dictionary)
    used, to_rows = used_entries(arrays.codes_in(array.indices), len(entries))
    return entries if len(used) == len(entries) else entries.take(arrays.to_arrow(used)), to_rows


def used_entries(indices: np.ndarray, entries: int) -> tuple[np.ndarray, ToRows]:
    """Return the entries that these int32 indices name, and a function from their codes to the rows'."""
    seen = np.zeros(entries + 1, bool)
    sparse.mark(indices, seen)
    used = np.flatnonzero(seen[:-1])

    def to_rows(codes: np.ndarray) -> np.ndarray:
        if np.array_equal(codes, used):
            return indices
        table, out = np.full(len(seen), -1, np.int32), np.empty(len(indices), np.int32)
        table[used] = codes
        sparse.look_up(table, indices, out)
        return out

    return used, to_rows
