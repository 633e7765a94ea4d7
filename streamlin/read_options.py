"""How to read text. Every command that reads data takes these."""

from dataclasses import dataclass

FORMATS = ("parquet", "arrow", "csv", "tsv", "libsvm")


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    format: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    skip_rows: int = 0
    header: bool | None = None
    na: tuple[str, ...] = ()
