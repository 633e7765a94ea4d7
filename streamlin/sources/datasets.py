"""A PyArrow dataset, read as its owner set it up: with its schema, partitioning and filter.

PyArrow's scanner loads row groups whole. Without threads it stays about eight ahead, with them far more.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.dataset as ds
from pyarrow import fs

from streamlin.errors import DataError
from streamlin.sources.base import Source, Split
from streamlin.sources.columns import conform, conversions, reported_as, require_columns
from streamlin.sources.digest import digest_of, digest_of_content
from streamlin.sources.offering import offered
from streamlin.sources.parquet_footers import INT96_UNIT
from streamlin.sources.structure import check_columns, pointing_fields
from streamlin.sources.tables import MEMORY_NAME
from streamlin.sources.verbatim import stored_name


@dataclass(frozen=True, kw_only=True, eq=False)
class ScanSplit(Split):
    scanned: ds.Fragment | ds.Dataset
    stored: pa.Schema

    def read(self, columns: Sequence[str], batch_rows: int) -> Iterator[pa.RecordBatch]:
        require_columns(columns, self.stored.names, self.origin)
        # Expressions, because a plain name with a dot would be taken for a path into a struct.
        projection = {name: ds.field(stored_name(name)) for name in columns}
        options = {"schema": self.stored} if isinstance(self.scanned, ds.Fragment) else {}
        if isinstance(format := getattr(self.scanned, "format", None), ds.ParquetFileFormat):
            options["fragment_scan_options"] = ds.ParquetFragmentScanOptions(
                pre_buffer=False,
                use_buffered_stream=True,
                buffer_size=65_536,
                page_checksum_verification=True,
                decryption_config=format.default_fragment_scan_options.parquet_decryption_config,
            )
        selected = pa.schema([self.stored.field(stored_name(name)).with_name(name) for name in columns])
        types = conversions(selected)
        suspects = pointing_fields(selected)
        with reported_as(f"{self.origin} cannot be read"):
            for batch in self.scanned.to_batches(
                columns=projection,
                batch_size=batch_rows,
                batch_readahead=0,
                fragment_readahead=0,
                use_threads=False,
                **options,
            ):
                if batch.num_rows:
                    check_columns(batch, suspects, self.origin)
                    if types and columns:
                        # A projection drops the metadata that says what a column's numbers mean.
                        batch = pa.RecordBatch.from_arrays(batch.columns, schema=selected)
                    yield conform(batch, types, self.origin)


def _fragments_of(dataset: ds.Dataset) -> list[ds.Fragment] | None:
    try:
        return list(dataset.get_fragments())
    except ValueError:  # A filtered dataset does not give out its fragments.
        return None


def _with_wide_times(dataset: ds.Dataset) -> ds.Dataset:
    """The dataset with its INT96 times in a unit that holds every year, if its first file has any."""
    if not isinstance(getattr(dataset, "format", None), ds.ParquetFileFormat) or not dataset.files:
        return dataset
    if (fragments := _fragments_of(dataset)) is None:
        return dataset
    names = {column.path for column in fragments[0].metadata.schema if column.physical_type == "INT96"}
    options = dataset.format.read_options
    if not names or options.coerce_int96_timestamp_unit != "ns":
        return dataset
    options.coerce_int96_timestamp_unit = INT96_UNIT
    format = ds.ParquetFileFormat(options, dataset.format.default_fragment_scan_options)
    fields = [
        field.with_type(pa.timestamp(INT96_UNIT, field.type.tz))
        if field.name in names and pa.types.is_timestamp(field.type)
        else field
        for field in dataset.schema
    ]
    remade = [
        format.make_fragment(
            each.path, each.filesystem, each.partition_expression, [group.id for group in each.row_groups]
        )
        for each in fragments
    ]
    return ds.FileSystemDataset(remade, pa.schema(fields, dataset.schema.metadata), format, dataset.filesystem)


def _with_absolute_path(fragment: ds.FileFragment) -> ds.FileFragment:
    """Make a local path absolute, since a worker has another current folder."""
    if not isinstance(fragment.filesystem, fs.LocalFileSystem) or Path(fragment.path).is_absolute():
        return fragment
    parquet = isinstance(fragment, ds.ParquetFileFragment)
    chosen = {"row_groups": [group.id for group in fragment.row_groups]} if parquet else {}
    path = str(Path(fragment.path).absolute())
    return fragment.format.make_fragment(path, fragment.filesystem, fragment.partition_expression, **chosen)


class DatasetSource(Source):
    def __init__(self, dataset: ds.Dataset) -> None:
        self._files = getattr(dataset, "files", [])
        self.name = MEMORY_NAME
        self.local = not self._files
        with reported_as("The dataset cannot be read"):
            self._dataset = _with_wide_times(dataset)
            self._stamps = self._stamp()
            self.schema, self.splits = offered(self._dataset.schema, list(self._splits()), self.name)
        self.size_bytes = sum(size or 0 for _, size, _ in self._stamps) or None

    def _splits(self) -> Iterator[Split]:
        stored = self._dataset.schema
        fragments = _fragments_of(self._dataset) if self._files else None
        if fragments is None:
            self.local = True
            yield ScanSplit(origin=self.name, part=0, first_row=0, rows=None, scanned=self._dataset, stored=stored)
            return
        for part, fragment in enumerate(fragments):
            origin = fragment.path
            fragment = _with_absolute_path(fragment)
            pieces = [(fragment, None)]
            if isinstance(fragment, ds.ParquetFileFragment):
                pieces = [(group, group.row_groups[0].num_rows) for group in fragment.split_by_row_group()]
            start = 0
            for piece, rows in pieces:
                yield ScanSplit(origin=origin, part=part, first_row=start, rows=rows, scanned=piece, stored=stored)
                start += rows or 0

    def _stamp(self) -> list[tuple[str, int | None, int | None]]:
        infos = self._dataset.filesystem.get_file_info(self._files) if self._files else []
        return [(info.path, info.size, info.mtime_ns) for info in infos]

    def paths(self) -> list[Path]:
        on_disk = self._files and isinstance(self._dataset.filesystem, fs.LocalFileSystem)
        return [Path(file).absolute() for file in self._files] if on_disk else []

    def fingerprint(self) -> str:
        if self.local:
            return digest_of_content(self)
        return digest_of(self._stamps, self.schema.names, self.schema.types, self.rows)

    def check_unchanged(self) -> None:
        for before, now in zip(self._stamps, self._stamp(), strict=True):
            if before != now:
                raise DataError(f"{now[0]} changed while it was in use. Run again once it is complete.")
