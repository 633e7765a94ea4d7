"""pandas data frames as Arrow tables, with the columns that Arrow's own conversion refuses."""

from typing import Any

import numpy as np
import pyarrow as pa

from streamlin.sources.maps import column_of_maps


def _runs(sparse: Any) -> pa.Array:
    """A sparse array as runs of equal values, which take no more room. They are unpacked a batch at a time."""
    places = sparse.sp_index.to_int_index().indices.astype(np.int64)
    ends = np.union1d(np.concatenate([places, places + 1]), [0, len(sparse)])[1:]
    stored = np.isin(ends - 1, places)
    values = pa.array(sparse.sp_values, from_pandas=True)
    fill = pa.array([sparse.fill_value], from_pandas=True)
    if values.type != fill.type and fill.null_count < 1 and pa.types.is_null(values.type):
        values = values.cast(fill.type)
    choices = pa.concat_arrays([values, fill.cast(values.type)])
    chosen = choices.take(np.where(stored, np.cumsum(stored) - 1, len(values)))
    return pa.RunEndEncodedArray.from_arrays(pa.array(ends), chosen)


def is_sparse_dtype(dtype: object) -> bool:
    return type(dtype).__name__ == "SparseDtype"


def table_of_frame(frame: Any, keep_index: bool | None) -> pa.Table:
    own = {}
    for place, dtype in enumerate(frame.dtypes):
        if is_sparse_dtype(dtype):
            own[place] = _runs(frame.iloc[:, place].array)
        elif dtype == np.dtype(object) and (maps := column_of_maps(frame.iloc[:, place].to_numpy())) is not None:
            own[place] = maps
    if not own:
        return pa.Table.from_pandas(frame, preserve_index=keep_index, nthreads=1)
    others = [place for place in range(frame.shape[1]) if place not in own]
    rest = pa.Table.from_pandas(frame.iloc[:, others], preserve_index=keep_index, nthreads=1)
    # The index comes after the frame's own columns.
    places = [*others, *range(frame.shape[1], frame.shape[1] + rest.num_columns - len(others))]
    found = dict(zip(places, zip(rest.schema, rest.columns, strict=True), strict=True))
    found |= {place: (pa.field(str(frame.columns[place]), column.type), column) for place, column in own.items()}
    fields, columns = zip(*(found[place] for place in sorted(found)), strict=True)
    return pa.Table.from_arrays(list(columns), schema=pa.schema(fields, rest.schema.metadata))
