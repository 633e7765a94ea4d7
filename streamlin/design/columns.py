"""What kind of feature each column makes, and which columns its first rows show to be useless or to need hashing."""

import shlex
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from streamlin import arrays
from streamlin.arrays import kind_of
from streamlin.design.finding import matching
from streamlin.design.first_rows import JUDGED_ROWS, FirstRows
from streamlin.design.hashing import with_hashed
from streamlin.errors import DataError, UsageError
from streamlin.options import FitOptions
from streamlin.sources import SPARSE_TYPE, SPARSE_WIDTH_KEY, Source, is_index
from streamlin.terms import Term, Words, usual_term
from streamlin.terms.primitives import Column, LevelType
from streamlin.wording import listed


def with_levels(source: Source, categories: Sequence[str]) -> Source:
    """Text that looks like numbers or dates is read as it is written, where it is to be a category."""
    retyped = [name for name in categories if not arrays.is_text(source.schema.field(name).type)]
    return source.with_kinds(dict.fromkeys(retyped, "level")) if retyped and source.parsed else source


def level_type(kind: pa.DataType) -> LevelType:
    found = None if pa.types.is_null(kind) else kind_of(kind)
    return "bool" if found == "bool" else "number" if found == "number" else "text"


def choose_features(
    source: Source, options: FitOptions, taken: set[str | None], screen: bool = True
) -> tuple[tuple[Term, ...], dict[str, str], list[str]]:
    """Return the terms, the columns left out with the reason, and those hashed without being asked.

    `screen` lets the first rows decide what to leave out or hash.
    """
    wanted = matching(options.features, source, "--features")
    excluded = matching(options.exclude, source, "--exclude")
    hashed = matching(options.hash, source, "--hash")
    categorical = matching(options.categorical, source, "--categorical") | hashed
    if clash := [name for name in wanted if wanted[name] and name in taken]:
        raise UsageError(f"--features names {listed(clash)}, which is the target or the weight.")
    fields = [
        field
        for field in source.schema
        if field.name not in taken and field.name not in excluded and (field.name in wanted or not wanted)
    ]
    telling = [field.name for field in fields if needs_rows(field.type, screen) or field.name in categorical]
    first = FirstRows(with_levels(source, [name for name in categorical if name in telling]), telling)
    columns, left_out = [], {}
    for field in fields:
        name, named = field.name, field.name in wanted or field.name in categorical
        column = column_for(field, first, name in categorical)
        if isinstance(column, str) and wanted.get(name):
            raise DataError(f"{source.name}: column {name!r} cannot be a feature: {column}.")
        if isinstance(column, str):
            left_out[name] = column
        elif not named and (reason := _uselessness(field, column, first, screen)):
            left_out[name] = reason
        else:
            columns.append(column)
    categories = [
        column.name for column in columns if column.kind == "category" and screen and column.name not in hashed
    ]
    too_many = {name for name in categories if first.has_too_many_levels(name)}
    if options.holdout is None:  # else the count would include held-out rows
        too_many |= first.counted_past_limit([name for name in categories if name not in too_many])
    terms = with_hashed([usual_term(column) for column in columns], {*hashed, *too_many})
    return terms, left_out, [name for name in categories if name in too_many]


def needs_rows(kind: pa.DataType, screen: bool) -> bool:
    if arrays.is_list(kind):
        return kind != SPARSE_TYPE and _holds_numbers(kind.value_type)
    return screen and (pa.types.is_integer(kind) or kind_of(kind) == "text" or pa.types.is_dictionary(kind))


def column_for(field: pa.Field, first: FirstRows, categorical: bool) -> Column | str:
    """Return the column, or why there can be none."""
    name, kind = field.name, arrays.value_type(field.type)
    found = kind_of(kind)
    if found == "text" or (found and categorical) or (found == "number" and pa.types.is_dictionary(field.type)):
        return Column(name, "category", levels_are=level_type(kind))
    if found == "time":
        return Column(name, "date") if pa.types.is_date(kind) else Column(name, "time", zone=kind.tz)
    if found:
        return Column(name, "bool" if found == "bool" else "number")
    if kind == SPARSE_TYPE:
        return Column(name, "sparse", int((field.metadata or {}).get(SPARSE_WIDTH_KEY, 0)))
    if pa.types.is_map(kind) and kind_of(kind.key_type) in ("text", "number") and _holds_numbers(kind.item_type):
        return Column(name, "map", levels_are=level_type(kind.key_type))
    if (
        arrays.is_list(kind)
        and (held := kind_of(kind.value_type))
        and (held == "text" or (categorical and held != "time"))
    ):
        return Column(name, "tags", levels_are=level_type(kind.value_type))
    if needs_rows(kind, screen=False):
        lengths = [kind.list_size] if pa.types.is_fixed_size_list(kind) else first.list_lengths(name)
        if len(lengths) == 1 and lengths[0]:
            return Column(name, "vector", lengths[0])
        if lengths and (pa.types.is_integer(kind.value_type) or pa.types.is_null(kind.value_type)):
            return Column(name, "tags", levels_are=level_type(kind.value_type))
        return (
            "its lists differ in length (--categorical takes them as tags)"
            if len(lengths) > 1
            else "its first lists are empty"
        )
    return f"the type {str(kind)[:40]!r} is not supported"


def _holds_numbers(kind: pa.DataType) -> bool:
    return kind_of(kind) in ("number", "bool")


def _uselessness(field: pa.Field, column: Column, first: FirstRows, screen: bool) -> str | None:
    if is_index(field):
        return "a pandas index (--features keeps it)"
    if not screen or first.rows < JUDGED_ROWS:
        return None
    if pa.types.is_integer(field.type) and _counts_rows(first[field.name]):
        return "it only counts the rows (--features keeps it)"
    if column.kind == "category" and column.levels_are == "text" and first.is_distinct(field.name, 0.99):
        if first.is_free_text(field.name):
            return f"free text ({words_advice([column])})"
        return "it differs in nearly every row (--features keeps it)"
    return None


def words_advice(columns: Sequence[Column]) -> str:
    return f"--terms {shlex.quote(', '.join(Words(column).text for column in columns))} makes features of its words"


def free_texts(source: Source, names: Sequence[str]) -> list[Term]:
    """Return the term of words for each of these columns that holds free text."""
    texts = [name for name in names if kind_of(source.schema.field(name).type) == "text"]
    first = FirstRows(source, texts)
    return [Words(Column(name, "category")) for name in texts if first.is_free_text(name)]


def _counts_rows(array: pa.Array) -> bool:
    values = arrays.raw(array) if pa.types.is_integer(array.type) else arrays.floats(array)
    return bool(np.mean(np.diff(values) == 1) >= 0.99)
