"""A model's columns, found in new data."""

from dataclasses import replace

import pyarrow as pa

from streamlin import arrays
from streamlin.arrays import kind_of
from streamlin.design.design import Design, column_of
from streamlin.design.row_columns import with_group_as_written
from streamlin.encoding.encoder import Encoder
from streamlin.encoding.padding import PaddedSource
from streamlin.errors import DataError
from streamlin.sources import SPARSE_TYPE, SPARSE_WIDTH_KEY, Source
from streamlin.sources.base import UNSEEN_KEY
from streamlin.sources.doubts import point_warnings
from streamlin.sources.structs import clash_of, struct_names
from streamlin.terms.primitives import Column
from streamlin.wording import listed


def bind(encoder: Encoder, source: Source) -> tuple[Encoder, Source]:
    """The encoder told what this source calls its columns, and the source told how to read them."""
    design, scoring = encoder.design, encoder.subset == "score"
    kinds = encoder.kinds
    features, labels = design.feature_kinds(), column_of(design.target)
    target = None if scoring else labels

    def found_in(source: Source) -> dict[str, str]:
        names = matched(list(kinds), source)
        if target is not None and target not in names and source.label_column is not None:
            # Labels given beside the data are no feature, whatever they are called.
            names = {name: found for name, found in names.items() if found != source.label_column}
            names[target] = source.label_column
        return names

    # Bare arrays take the model's names by position, so they are told of features and labels only. A file
    # without a header must know where the labels stood, even to be scored without them.
    names = found_in(source)
    roles = {names.get(name, name): kinds[name] for name in (*features, *([] if scoring else [labels]))}
    labels = names.get(labels, labels)
    typed = source.with_kinds(roles, None if labels in features else labels)
    # A Trainer cannot tell a struct from a number while all its rows are null.
    if structs := sorted(
        n for n in struct_names(typed.schema) if features.get(n) == "number" and n not in typed.schema.names
    ):
        typed = PaddedSource(typed, structs)
    names = found_in(typed)
    if absent := [name for name in kinds if name not in names]:
        advice = " Name the labels with --target." if target in absent else ""
        advice += design.reading.hint() if source.parsed else ""
        raise DataError(f"{source.name} lacks columns that the model needs: {listed(absent)}.{advice}")
    for role, name in (("offset", design.offset), ("weight", None if scoring else design.weight)):
        if name is not None and kind_of(typed.schema.field(names[name]).type) not in ("number", "bool"):
            raise DataError(f"{source.name}: the {role} {name!r} does not hold numbers.")
    if design.group in kinds and design.group not in replace(design, group=None).kinds():
        typed = with_group_as_written(typed, names[design.group])
    shift = 0
    for column in design.columns:
        field = typed.schema.field(names[column.name])
        _check_type(column, field, source.name)
        if column.kind == "sparse" and (width := (field.metadata or {}).get(SPARSE_WIDTH_KEY)):
            # A matrix lines up with coef_, even if the model came from a file that counts from 1.
            shift = encoder.layout.sparse_first
            if column.width and int(width) != column.width:
                raise DataError(f"X has {int(width):,} columns, but the model was trained on {column.width:,}.")
    if design.numeric_target and target and kind_of(typed.schema.field(names[target]).type) not in ("number", "bool"):
        raise DataError(f"{source.name}: the target {target!r} does not hold numbers.")
    if target and isinstance(design.target, str) and pa.types.is_nested(kind := typed.schema.field(names[target]).type):
        raise DataError(f"{source.name}: the target {target!r} holds {kind}, not labels.")
    # Text is read with the model's options, or with those that were given in their place.
    reading = typed.reading or replace(design.reading, skip_bad_rows=False)
    bound = replace(
        encoder,
        design=replace(design, reading=reading),
        source_names=names,
        sparse_shift=shift,
        finds_missing_numbers=bool(reading.missing_numbers),
    )
    return bound, typed


def time_warnings(design: Design, source: Source) -> list[str]:
    """About columns whose meaning is a guess, such as times of another sort than in training."""
    times = [column for column in design.columns if column.kind in ("date", "time")]
    names = matched([column.name for column in times], source)
    changes = {c.name: _time_change(c, arrays.value_type(source.schema.field(names[c.name]).type)) for c in times}
    found, structs = matched(list(design.feature_kinds()), source).values(), struct_names(source.schema)
    doubts = {name: _doubt(source.schema.field(name), structs) for name in found}
    points = point_warnings(source.schema, matched(list(design.kinds()), source).values())
    return [f"Column {name!r} {change}." for name, change in (*changes.items(), *doubts.items()) if change] + points


def _doubt(field: pa.Field, structs: set[str]) -> str | None:
    if field.name in structs and pa.types.is_null(field.type) and not field.metadata:
        return "is a struct, but the model knows it as one value. It counts as missing"
    # This is no error, because models of release 1.0.0 knew the column and ignored the struct.
    if struct := clash_of(field):
        return f"is also the full name of a field of the struct {struct!r}. The column is scored, not the field"
    if UNSEEN_KEY in (field.metadata or {}):
        return "is a key that none of the first lines has. It is scored as missing wherever it is absent"
    return None


def _time_change(column: Column, kind: pa.DataType) -> str | None:
    if pa.types.is_date(kind) and column.kind == "time":
        return "holds dates, but held times in training. Each is scored as midnight"
    if not pa.types.is_timestamp(kind) or (kind.tz is None) == (column.zone is None):
        return None
    if kind.tz is None:
        return f"has no time zone, but had {column.zone!r} in training. Its times are taken as local to that zone"
    return f"has a time zone, but had none in training. Its times are read on the clock of {kind.tz!r}"


def matched(wanted: list[str], source: Source) -> dict[str, str]:
    present, taken = set(source.schema.names), set(wanted)
    spare: dict[str, list[str]] = {}
    for name in present - taken:
        spare.setdefault(name.lower(), []).append(name)
    names = {name: name for name in wanted if name in present}
    for name in wanted:
        if name not in present and len(spare.get(name.lower(), ())) == 1:
            names[name] = spare.pop(name.lower())[0]
    return names


def _check_type(column: Column, field: pa.Field, where: str) -> None:
    kind, found = field.type, kind_of(field.type)
    fits = {
        "number": found in ("number", "bool"),
        "bool": found in ("number", "bool"),
        "date": found == "time",
        "time": found == "time",
        "vector": arrays.is_list(kind) and kind_of(kind.value_type) in ("number", "bool"),
        "tags": arrays.is_list(kind) and kind_of(kind.value_type) in ("text", "number", "bool"),
        "map": pa.types.is_map(kind) and kind_of(kind.item_type) in ("number", "bool"),
        "sparse": kind == SPARSE_TYPE,
    }.get(column.kind, found is not None)
    if not fits and (column.kind == "sparse" or not pa.types.is_null(kind)):
        known = "list of tags" if column.kind == "tags" else column.kind
        raise DataError(f"{where}: column {field.name!r} holds {kind}, but the model knows it as a {known}.")
