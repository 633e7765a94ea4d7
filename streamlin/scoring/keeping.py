"""`--keep`: the columns that go from the data to the output, as the data stores them."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

import pyarrow as pa

from streamlin.design.finding import matching
from streamlin.encoding.encoder import Piece
from streamlin.sources import Source
from streamlin.sources.columns import convert, verbatim_types
from streamlin.sources.structs import is_field, parents_of
from streamlin.sources.verbatim import is_verbatim, stored_name, verbatim


@dataclass(frozen=True)
class Kept:
    name: str  # by which the splits yield it
    type: pa.DataType

    def column(self, piece: Piece) -> pa.Array:
        column = piece.batch.column(self.name)
        return convert(column, self.type, stored_name(self.name), piece.origin) if is_verbatim(self.name) else column


def kept_names(patterns: Sequence[str], source: Source, for_text: bool) -> tuple[str, ...]:
    """Return the names to read. Text cannot hold structs or bytes, so for text those stay as the source offers them."""
    stored = {} if source.parsed or not patterns else verbatim_types(source.schema)
    whole = {name for name, kind in stored.items() if not for_text or pa.types.is_duration(kind)}
    roots: dict[str, list[str]] = {}  # what to read for each stored column
    for field in source.schema if stored else ():
        parents = parents_of(field.name) if is_field(field) else ()
        roots.setdefault(next((name for name in parents if name in stored), field.name), []).append(field.name)
    roots |= {name: [verbatim(name)] for name in whole}
    names: list[str] = []
    for pattern in patterns:
        found = _stored_columns(pattern, list(roots))
        names += [name for root in found for name in roots[root]] or matching([pattern], source, "--keep")
    return tuple(dict.fromkeys(names))


def kept_columns(names: Sequence[str], source: Source) -> tuple[Kept, ...]:
    """`source` is as the model reads it, which may have made a map of what looked like a struct."""
    stored = verbatim_types(source.schema) if any(map(is_verbatim, names)) else {}
    types = {verbatim(name): kind for name, kind in stored.items()}
    return tuple(
        Kept(name, types[name] if name in types else source.schema.field(stored_name(name)).type) for name in names
    )


def _stored_columns(pattern: str, names: Sequence[str]) -> list[str]:
    if pattern in names:
        return [pattern]
    alike = [name for name in names if name.lower() == pattern.lower()]
    return [name for name in names if fnmatchcase(name, pattern)] or (alike if len(alike) == 1 else [])
