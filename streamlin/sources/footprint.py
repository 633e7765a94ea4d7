"""What readers of binary files hold in memory besides their batches, as the files themselves tell it."""

from collections.abc import Sequence
from dataclasses import dataclass

from streamlin.sources.base import Source, Split
from streamlin.sources.data_file import DataFile
from streamlin.sources.wrapper import WrappedSplit

# Parsed footers are kept for further reads up to this size. The latest is kept whatever its size.
CACHED_FOOTER_BYTES = 32 << 20


@dataclass(frozen=True, kw_only=True)
class FileSplit(Split):
    """Rows of a file whose footer describes them."""

    file: DataFile
    footer_bytes: int = 0  # once it is parsed

    def bulk_bytes(self, columns: Sequence[str], batch_rows: int) -> int:
        """What a reader holds of long strings, and of whatever else it must unpack whole."""
        return 0


def file_split(split: Split) -> FileSplit | None:
    """The split of a file that this one reads, if it reads one."""
    while isinstance(split, WrappedSplit):
        split = split.inner
    return split if isinstance(split, FileSplit) else None


def bulk_bytes(split: Split, columns: Sequence[str], batch_rows: int) -> int:
    """What a reader of these columns holds of the file under this split, if there is one."""
    while isinstance(split, WrappedSplit):
        columns = split.stored_columns(columns)
        split = split.inner
    return split.bulk_bytes(columns, batch_rows) if isinstance(split, FileSplit) else 0


def footer_bytes(source: Source) -> tuple[int, int]:
    """The size of the footers that all readers share, and of those that each may hold besides."""
    sizes = {split.file.path: split.footer_bytes for split in map(file_split, source.splits) if split}.values()
    if len(sizes) == 1 or sum(sizes) <= CACHED_FOOTER_BYTES:
        return sum(sizes), 0
    return max(CACHED_FOOTER_BYTES, *sizes), max(sizes)
