"""Scorers that need no streamlin: a SQL query, an ONNX model or a JSON description."""

from collections.abc import Sequence
from importlib.util import find_spec

from streamlin.errors import StreamlinError, UsageError
from streamlin.exports.dialects import DIALECTS
from streamlin.exports.json_format import to_json
from streamlin.exports.sql import to_sql
from streamlin.model.fitted import Fitted
from streamlin.options import column_names

FORMATS = ("sql", "onnx", "json")


def export(
    fitted: Fitted,
    to: str,
    dialect: str | None = None,
    table: str | None = None,
    keep: str | Sequence[str] | None = None,
) -> str | bytes:
    """Text for SQL and JSON, bytes for ONNX. `keep` names columns of `table` that the query passes on."""
    if to not in FORMATS:
        raise UsageError(f"--to must be one of {', '.join(FORMATS)}, not {to!r}.")
    if to == "sql":
        if dialect is not None and dialect not in DIALECTS:
            raise UsageError(f"--dialect must be one of {', '.join(DIALECTS)}, not {dialect!r}.")
        try:
            kept = column_names(keep or ())
        except ValueError:
            raise UsageError(f"--keep must be column names, not {keep!r}.") from None
        known = {column.name for column in fitted.design.columns}
        for glob in (name for name in kept if "*" in name and name not in known):
            raise UsageError(f"--keep {glob!r} cannot be a glob in an export, which sees no table. Name each column.")
        return to_sql(fitted, DIALECTS[dialect or "duckdb"], "data" if table is None else table, kept)
    for option, value in (("--dialect", dialect), ("--table", table), ("--keep", keep or None)):
        if value is not None:
            raise UsageError(f"{option} applies to --to sql, not to --to {to}; leave it out.")
    if to == "json":
        return to_json(fitted)
    if find_spec("onnx") is None:
        raise StreamlinError("Exporting to ONNX needs the extra 'onnx': pip install 'streamlin[onnx]'.")
    from streamlin.exports.onnx_format import to_onnx

    return to_onnx(fitted)
