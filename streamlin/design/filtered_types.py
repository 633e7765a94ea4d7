"""The types of a text file's columns, judged on the rows that --where keeps and not on those that come first."""

from collections.abc import Collection

import pyarrow as pa

from streamlin.design.filtering import FilteredSource
from streamlin.read_options import ReadOptions
from streamlin.sources import ColumnError, Kind, Source

_ROWS, _CELLS = 1000, 1 << 18


def typed_by_matching_rows(source: Source, settled: Collection[str]) -> Source:
    """Read as text the columns whose matching cells are text, and the reverse. Those `settled` stay as they are."""
    if not (isinstance(source, FilteredSource) and source.spares_excluded_rows and source.reading):
        return source
    from streamlin.sources.text.compute import strings
    from streamlin.sources.text.shapes import profiles_of

    names = [name for name in source.schema.names if name not in settled and name not in source.rule.columns]
    written = source.with_kinds(dict.fromkeys(names, "text"))
    names = [name for name in names if written.schema.field(name).type == pa.string()]
    try:
        batches = written.head(names, max(min(_ROWS, _CELLS // len(names)), 50)) if names else []
    except ColumnError:  # A column that some file lacks is an error only if it is used.
        return source
    if not batches:
        return source
    reading = source.reading
    read = ReadOptions(na=reading.na, units=reading.units, date_format=reading.date_format)
    table = pa.Table.from_batches(batches)
    cells = pa.table([column.fill_null(strings([""])[0]) for column in table.columns], names)
    kinds: dict[str, Kind] = {}
    for name, profile in zip(names, profiles_of(cells, read), strict=True):
        kind = "number" if profile.kind() == "text" and profile.is_affixed_numbers() else profile.kind()
        if kind and (kind == "text") != (source.schema.field(name).type == pa.string()):
            kinds[name] = kind
    return source.with_kinds(kinds) if kinds else source
