"""The numbers that --na declared missing, in data that no text reader has seen."""

import numpy as np
import pyarrow as pa

from streamlin import arrays
from streamlin.read_options import Reading


def without_missing_numbers(array: pa.Array, reading: Reading) -> pa.Array:
    """The array, with a null for each of those numbers and for text that spells one."""
    kind = arrays.value_type(array.type)
    if arrays.is_text(kind):
        codes, levels = arrays.level_codes(array)
        missing = np.array([*(level in reading.missing_texts for level in levels), False])[codes]
    elif arrays.is_number(kind):
        values = arrays.floats(array)
        # In the column's own precision, so that -99.9 is found among float32 values.
        with np.errstate(over="ignore"):
            missing = np.isin(values, np.array(reading.missing_numbers).astype(values.dtype))
    else:
        return array
    if not missing.any():
        return array
    import pyarrow.compute as pc

    array = arrays.plain(array)
    return pc.if_else(arrays.to_arrow(missing), pa.nulls(len(array), array.type), array)
