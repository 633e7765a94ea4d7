"""Finding the columns that an option names: exactly, in another letter case, or by a glob."""

import difflib
import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

import pyarrow as pa

from streamlin.errors import DataError
from streamlin.sources import Source
from streamlin.sources.structs import clash_of, is_field, parents_of
from streamlin.wording import listed

_LIKE_A_TERM = re.compile(r"\w\(|\w\s*(\*\*|[:*/+])\s*\w")


def no_such_column(name: str, names: Sequence[str], where: str, option: str) -> DataError:
    folded = {other.lower(): other for other in names}
    close = difflib.get_close_matches(name.lower(), folded, 1)
    advice = f"Did you mean {folded[close[0]]!r}?" if close else f"It has {listed(names, 20)}."
    if option == "--features" and _LIKE_A_TERM.search(name):
        advice = f"To build features, use --terms. {advice}"
    return DataError(f"{where} has no column {name!r} ({option}). {advice}")


def find_name(name: str, names: Sequence[str], where: str, option: str) -> str:
    """Return that name, or the only one that differs from it in letter case alone."""
    alike = [name] if name in names else [other for other in names if other.lower() == name.lower()]
    if len(alike) != 1:
        raise no_such_column(name, names, where, option)
    return alike[0]


def find_column(name: str, source: Source, option: str) -> str:
    return find_name(name, source.schema.names, source.name, option)


def _fields_of(struct: str, source: Source) -> list[str]:
    prefix = f"{struct.lower()}."
    return [
        field.name
        for field in source.schema
        if field.name.lower().startswith(prefix) and (is_field(field) or clash_of(field))
    ]


def refuse_clashes(used: Iterable[str], source: Source) -> None:
    for name in used:
        if "." in name and (struct := clash_of(source.schema.field(name))):
            raise DataError(
                f"{source.name} has a column {name!r}, and its struct {struct!r} has a field of the same full name. "
                f"Rename one, or leave both out with --exclude {name!r}."
            )


def _fits(field: pa.Field, glob: str) -> bool:
    """A glob chooses a field by its own name or by that of a struct above it."""
    structs = parents_of(field.name) if "." in field.name and is_field(field) else ()
    return any(fnmatchcase(name, glob) for name in (field.name, *structs))


def matching(patterns: Iterable[str], source: Source, option: str) -> dict[str, bool]:
    """Return the columns that names, structs or globs choose, each with whether it was named outright."""
    names = source.schema.names
    known = set(names)
    chosen: dict[str, bool] = {}
    for pattern in patterns:
        found = [] if pattern in known else [field.name for field in source.schema if _fits(field, pattern)]
        if not found and pattern not in known:
            found = _fields_of(pattern, source)
        for name in found:
            chosen.setdefault(name, False)
        if not found:
            chosen[pattern if pattern in known else find_column(pattern, source, option)] = True
    return chosen


def is_named(name: str, patterns: Iterable[str]) -> bool:
    """Say whether any of these names, structs or globs would choose a column of this name."""
    names = (name, *parents_of(name))
    return any(own.lower() == each.lower() or fnmatchcase(own, each) for each in patterns for own in names)
