"""The model as one JSON object. docs/exports.md defines it; a change of meaning needs a new version."""

import json
import zlib
from typing import Any

from streamlin.exports.coefficients import Term, terms
from streamlin.model.fitted import Fitted

VERSION = 1


def to_json(fitted: Fitted) -> str:
    layout = fitted.layout
    output = "probabilities" if fitted.has_probabilities else "number" if fitted.design.numeric_target else "scores"
    description = {
        "format": "streamlin-scorer",
        "version": VERSION,
        "model": fitted.options.model,
        "target": str(fitted.design.target),
        "classes": list(layout.classes),
        "output": output,
        "base": fitted.theta[0].tolist(),
        "columns": [_column(term, fitted) for term in terms(fitted)],
    }
    if layout.buckets:
        description["buckets"] = fitted.theta[layout.buckets_start : layout.sparse_start].tolist()
    return json.dumps(description, allow_nan=False) + "\n"


def _column(term: Term, fitted: Fitted) -> dict[str, Any]:
    column = term.column
    entry: dict[str, Any] = {"name": column.name, "kind": column.kind, "missing": term.missing.tolist()}
    match column.kind:
        case "number" | "bool" | "vector":
            entry["centre"] = term.centre.tolist()
            entry["coef"] = term.coef.tolist()
            entry["element_missing"] = term.element_missing.tolist()
        case "sparse":
            entry["first_index"] = fitted.layout.sparse_first
            entry["coef"] = term.coef.tolist()
        case "hashed":
            entry["seed"] = zlib.crc32(column.name.encode())
        case _:
            entry["tables"] = {
                part: {"levels": table.levels, "coef": table.coef.tolist()} for part, table in term.tables.items()
            }
    na = fitted.design.reading.missing_texts if column.kind == "hashed" else term.missing_numbers
    if na:
        entry["na"] = list(na)
    if column.kind == "time":
        entry["zone"] = column.zone
    return entry
