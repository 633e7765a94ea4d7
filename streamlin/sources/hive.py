"""Hive partitions: folders named key=value give each file's rows further columns."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from streamlin.arrays import levels_to_arrow, to_arrow
from streamlin.sources.base import Bounds, Kind, Source
from streamlin.sources.columns import convert, make_batch
from streamlin.sources.wrapper import WrappedSource, WrappedSplit

_NULL = "__HIVE_DEFAULT_PARTITION__"
# A key takes the first type that all its values fit. 007 fits none, and stays text.
_SPELLINGS = (
    (pa.int64(), re.compile(r"0|-?[1-9][0-9]{0,17}")),
    (pa.float64(), re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?")),
    (pa.bool_(), re.compile(r"true|false|True|False")),
    (pa.date32(), re.compile(r"[0-9]{4}-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01])")),
)

# Writers pad months, days and hours to two digits, so that the folders sort.
_PADDED = re.compile(r"[0-9]{2}")

Keys = Mapping[str, str | None]


def _keys_of(folders: Sequence[str]) -> Keys:
    pairs = (folder.split("=", 1) for folder in folders if "=" in folder[1:])
    return {unquote(key): None if value == _NULL else unquote(value) for key, value in pairs}


def keys_of_files(files: Sequence[tuple[Sequence[str], Sequence[str]]]) -> list[Keys]:
    """Each file's keys, from the folders above what the user named and the folders below it.

    A folder above counts only if it tells the files apart, as it does when a shell has expanded y=*/*.
    """
    above = [_keys_of(folders) for folders, _ in files]
    varying = [key for key in above[0] if all(key in keys for keys in above) and len({keys[key] for keys in above}) > 1]
    return [
        {**{key: keys[key] for key in varying}, **_keys_of(below)}
        for keys, (_, below) in zip(above, files, strict=True)
    ]


def key_types(files: Sequence[Keys]) -> dict[str, pa.DataType]:
    types = {}
    for key in dict.fromkeys(key for keys in files for key in keys):
        values = {value for keys in files if (value := keys.get(key)) is not None}
        fitting = (fit for fit, spelling in _SPELLINGS if all(map(spelling.fullmatch, values)))
        types[key] = next(fitting, pa.int64() if all(map(_PADDED.fullmatch, values)) else pa.string())
    return types


def _single(text: str | None) -> pa.Array:
    if text is None:
        return pa.nulls(1, pa.string())
    # A folder's name need not be valid Unicode.
    return levels_to_arrow((text.encode(errors="replace").decode(),))


@dataclass(frozen=True, kw_only=True, eq=False)
class KeyedSplit(WrappedSplit):
    values: Mapping[str, pa.Array]  # one value each

    def bounds(self, column: str) -> Bounds | None:
        if (value := self.values.get(column)) is None:
            return self.inner.bounds(column)
        is_null = bool(value.null_count)
        return Bounds(None if is_null else pa.concat_arrays([value, value]), has_nulls=is_null, has_values=not is_null)

    def read(self, columns: Sequence[str], batch_rows: int) -> Iterator[pa.RecordBatch]:
        for batch in self.inner.read([name for name in columns if name not in self.values], batch_rows):
            first = to_arrow(np.zeros(batch.num_rows, np.int8))
            arrays = [self.values[name].take(first) if name in self.values else batch[name] for name in columns]
            yield make_batch(arrays, columns, batch.num_rows)


class KeyedSource(WrappedSource):
    """One file with its keys. A column that the file itself holds wins over a key of that name."""

    def __init__(self, inner: Source, keys: Keys, types: Mapping[str, pa.DataType]) -> None:
        super().__init__(inner)
        self._keys = {key: text for key, text in keys.items() if key not in inner.schema.names}
        self._types = types
        values = {key: convert(_single(text), types[key], key, self.name) for key, text in self._keys.items()}
        self.schema = pa.schema([*inner.schema, *(pa.field(key, types[key]) for key in values)])
        self.splits = [KeyedSplit.around(split, values=values) for split in inner.splits]

    def with_kinds(self, kinds: Mapping[str, Kind], target: str | None = None) -> Source:
        own = {name: kind for name, kind in kinds.items() if name not in self._keys}
        types = {key: pa.string() if kinds.get(key) == "text" else held for key, held in self._types.items()}
        inner = self.inner.with_kinds(own, None if target in self._keys else target)
        return KeyedSource(inner, self._keys, types)
