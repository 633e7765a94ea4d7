"""A dictionary column is encoded an entry at a time, and its rows then look their codes up."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from streamlin import arrays
from streamlin.kernels import sparse

# With more entries than this for each row, visiting them all costs more than it saves.
_ENTRIES_A_ROW = 8


def distinct_part(array: pa.Array) -> tuple[pa.Array, Callable[[np.ndarray], np.ndarray]]:
    """The values that need a code, and a function from their codes to the rows'. -1 stands for missing.

    Entries that no row uses are left out, or they would become levels.
    """
    if not pa.types.is_dictionary(array.type) or len(array.dictionary) > _ENTRIES_A_ROW * len(array):
        return arrays.plain(array), lambda codes: codes
    indices, seen = arrays.codes_in(array.indices), np.zeros(len(array.dictionary) + 1, bool)
    sparse.mark(indices, seen)
    used, entries = np.flatnonzero(seen[:-1]), arrays.plain(array.dictionary)

    def to_rows(codes: np.ndarray) -> np.ndarray:
        table, out = np.full(len(seen), -1, np.int32), np.empty(len(indices), np.int32)
        table[used] = codes
        sparse.look_up(table, indices, out)
        return out

    return entries if len(used) == len(entries) else entries.take(arrays.to_arrow(used)), to_rows
