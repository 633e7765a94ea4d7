"""From the records of each released format to those of the next. No working class is involved."""

from collections.abc import Callable
from typing import Any

import numpy as np

from streamlin.storage.container import Record

FORMAT_VERSION = 2


def migrated(content: Any, version: int) -> Any:
    """Return the records of a file of that version as the current format holds them."""
    for earlier in range(version, FORMAT_VERSION):
        content = _changed(content, _CHANGES[earlier])
    return content


def _changed(value: Any, changes: dict[str, Callable[[Record], None]]) -> Any:
    """A record is changed before those within it, so that it can still consult their old fields."""
    if isinstance(value, tuple):
        return tuple(_changed(item, changes) for item in value)
    if isinstance(value, dict):
        return {key: _changed(item, changes) for key, item in value.items()}
    if isinstance(value, Record):
        if value.tag in changes:
            changes[value.tag](value)
        return Record(value.tag, _changed(value.fields, changes))
    return value


def _terms(columns: tuple[Record, ...]) -> tuple[Record, ...]:
    """In format 1 a column stood for its features too, and "hashed" was a kind of column."""
    kinds = {"number": "numeric", "bool": "numeric", "date": "calendar", "time": "calendar"}
    terms = []
    for column in columns:
        kind = column.fields["kind"]
        if kind == "hashed":
            column.fields["kind"] = "category"
        terms.append(Record(f"term.{kinds.get(kind, kind)}", {"column": column}))
    return tuple(terms)


def _design(design: Record) -> None:
    design.fields["terms"] = _terms(design.fields.pop("columns"))
    design.fields["numeric_target"] = design.fields.pop("response")


def _layout(layout: Record) -> None:
    layout.fields["terms"] = _terms(layout.fields.pop("columns"))
    del layout.fields["response"]


def _drop_target(fields: dict[str, Any], *arrays: str) -> None:
    """Format 1 kept a numeric target as the last dense value. Remove its coordinate, and keep its mean."""
    position = len(fields["centre"])
    fields["target_mean"] = float(fields["centre"][-1])
    fields["centre"] = fields["centre"][:-1]
    for name in arrays:
        if fields[name] is not None:
            fields[name] = np.delete(fields[name], position, axis=0)


def _model(model: Record) -> None:
    if model.fields["layout"].fields["response"]:
        _drop_target(model.fields, "theta", "spread", "std_error")


def _residuals(residuals: Record) -> None:
    _drop_target(residuals.fields["scorer"].fields, "theta")


def _moments(moments: Record) -> None:
    fields = moments.fields
    if not fields["layout"].fields["response"]:
        return
    position = len(fields["centre"])
    products = fields["half"][position] + fields["half"][:, position]
    _drop_target(fields, "half", "class_sums")
    fields["half"] = np.ascontiguousarray(np.delete(fields["half"], position, axis=1))
    fields["present"] = fields["present"][:-1]
    target = {"centre": fields.pop("target_mean"), "squares": float(products[position])}
    fields["target"] = Record("target moments", target | {"products": np.delete(products, position)})


def _block(block: Record) -> None:
    block.fields["target"] = block.fields.pop("labels")


def _checkpoint(checkpoint: Record) -> None:
    """Format 1 followed the name of an unfinished pass with a digest of its own records."""
    if checkpoint.fields["activity"] is not None:
        checkpoint.fields["activity"] = checkpoint.fields["activity"].rpartition(" ")[0]


def _progress(progress: Record) -> None:
    """In format 2 a scan goes on from the number of its rows, which its tallies hold."""
    del progress.fields["chunks"]


# By the version that they start from, and then by tag.
_CHANGES: dict[int, dict[str, Callable[[Record], None]]] = {
    1: {
        "block": _block, "checkpoint": _checkpoint, "design": _design, "layout": _layout,
        "model": _model, "moments": _moments, "progress": _progress, "residuals": _residuals,
    },
}  # fmt: skip
