"""`predict` and `transform`: a row out for each row in, in the same order."""

import os
import secrets
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from streamlin.encoding.tally import Tally
from streamlin.errors import StreamlinError, UsageError
from streamlin.files import check_writable, replacing
from streamlin.listener import Listener
from streamlin.model.fitted import Fitted
from streamlin.model.scorer import Scorer
from streamlin.model.scoring import projector_of, scorer_of
from streamlin.options import RunOptions
from streamlin.runners.base import Runner
from streamlin.runners.budget import Budget
from streamlin.runners.stream import pieces
from streamlin.runners.threads import ThreadRunner
from streamlin.scoring.columns import OutputColumns
from streamlin.scoring.streaming import ProgressRelay, Scoring, cluster_for, scored
from streamlin.scoring.top import checked_top
from streamlin.scoring.writers import check_folder, part_name, replacing_folder, write_arrow, write_parquet
from streamlin.sources import Source, Split

_ENDINGS = {".parquet": "parquet", ".pq": "parquet", ".csv": "csv", ".tsv": "tsv"}
_ENDINGS |= {".arrow": "arrow", ".feather": "arrow"}
_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
_DELIMITERS = {"csv": ",", "tsv": "\t"}
_WRITERS = {"parquet": write_parquet, "arrow": write_arrow}
_PART_ROWS = 1 << 20


def write_predictions(
    fitted: Fitted,
    source: Source,
    run: RunOptions,
    listener: Listener,
    output: str | None,
    *,
    keep: Sequence[str] = (),
    threshold: float | None = None,
    top: int | None = None,
    explain: int | None = None,
) -> int:
    """Write to the file or folder `output`, or as CSV to standard output. Return the number of rows."""
    scorer = scorer_of(fitted, threshold)
    columns = partial(OutputColumns.of_predictions, fitted, top=checked_top(fitted, top))
    relay = ProgressRelay("Predicting", listener, fitted)
    return _write(fitted, scorer, columns, source, run, relay, output, keep, explain)


def write_coordinates(
    fitted: Fitted,
    source: Source,
    run: RunOptions,
    listener: Listener,
    output: str | None,
    *,
    keep: Sequence[str] = (),
    components: int | None = None,
) -> int:
    """Write Fisher's coordinates, in the way of `write_predictions`."""
    scorer = projector_of(fitted, components)
    relay = ProgressRelay("Transforming", listener, fitted)
    return _write(fitted, scorer, OutputColumns.of_coordinates, source, run, relay, output, keep)


def _write(
    fitted: Fitted,
    scorer: Scorer,
    columns_of: Callable[[Scoring], OutputColumns],
    source: Source,
    run: RunOptions,
    relay: ProgressRelay,
    output: str | None,
    keep: Sequence[str],
    explain: int | None = None,
) -> int:
    with cluster_for(run, source) as cluster:
        kind = _kind(output, source, remote=cluster is not None)
        scoring, source = Scoring.of(fitted, scorer, source, keep, as_written=kind in _DELIMITERS, explain=explain)
        columns = columns_of(scoring)

        @contextmanager
        def results(finish: Callable[..., Any]) -> Iterator[Iterator[Any]]:
            with closing(relay.follow(scored(scoring, finish, source, run, cluster), source)) as found:
                yield found

        if output is None or kind in _DELIMITERS:
            _write_text(output, _DELIMITERS[kind], columns, results)
        elif kind == "folder":
            _write_parts(Path(output), scoring, columns, source, cluster or ThreadRunner(Budget.of(run)), relay)
        else:
            with replacing(output) as unfinished, results(columns) as batches:
                _WRITERS[kind](unfinished, columns.schema, batches)
    return relay.tally.used


def _kind(output: str | None, source: Source, remote: bool) -> str:
    """Check that `output` can be written, and return its format."""
    if output is None:
        return "csv"
    path = Path(output)
    compressed = path.suffix.lower() in _CODECS
    kind = _ENDINGS.get((path.with_suffix("") if compressed else path).suffix.lower())
    if kind is None and (path.is_char_device() or path.is_fifo() or output == "/dev/stdout"):
        kind = "csv"
    is_folder = os.fspath(output).endswith(("/", os.sep)) or (path.is_dir() and kind in (None, "parquet"))
    if is_folder or (remote and (kind == "parquet" or not path.suffix) and kind != "csv"):
        check_folder(path, source.paths())
        return "folder"
    if kind is None or (compressed and kind not in _DELIMITERS):
        raise UsageError(f"The name {output} gives no format. End it in .parquet, .csv, .tsv or .arrow.")
    check_writable(path, source.paths())
    return kind


def _write_text(output: str | None, delimiter: str, columns: OutputColumns, results: Callable[..., Any]) -> None:
    from streamlin.scoring.delimited import Delimited, check_printable

    check_printable(columns.schema)
    with _text_sink(output) as (sink, is_terminal):
        text = Delimited(delimiter, is_terminal)
        with results(lambda scores, kept: text.lines(columns(scores, kept))) as texts:
            # Bad data mostly shows at once, and should not leave a header behind.
            first = list(islice(texts, 1))
            for content in chain([text.header(columns.schema.names)], first, texts):
                sink.write(content)
                sink.flush()


@contextmanager
def _text_sink(output: str | None) -> Iterator[tuple[Any, bool]]:
    if output is None:
        sys.stdout.flush()
        yield sys.stdout.buffer, sys.stdout.isatty()
        return
    with replacing(output) as unfinished, open(unfinished, "wb") as file:
        if codec := _CODECS.get(Path(output).suffix.lower()):
            with pa.CompressedOutputStream(file, codec) as compressed:
                yield compressed, False
        else:
            yield file, file.isatty()


def _write_part(scoring: Scoring, columns: OutputColumns, folder: Path, splits: Sequence[Split]) -> tuple[str, Tally]:
    """Write one file of a folder under a random name, since a cluster may run a task twice."""
    if not folder.is_dir():
        raise StreamlinError(f"A worker cannot see {folder.parent}. Write to a folder that all of them share.")
    name = secrets.token_hex(8)
    total = Tally()

    def batches() -> Iterator[pa.RecordBatch]:
        nonlocal total
        for batch, tally in scoring.each(columns, pieces(splits, scoring.encoder, to_end=True)):
            total = total.merge(tally)
            yield batch

    with replacing(folder / name) as unfinished:
        write_parquet(unfinished, columns.schema, batches())
    return name, total


def _write_parts(
    output: Path, scoring: Scoring, columns: OutputColumns, source: Source, runner: Runner, relay: ProgressRelay
) -> None:
    groups = scoring.groups(source.splits, _PART_ROWS) or [[]]
    with replacing_folder(output) as folder:
        parts = runner.map(partial(_write_part, scoring, columns, folder), groups)
        with closing(relay.follow(parts, source)) as names:
            for number, name in enumerate(names):
                (folder / name).rename(folder / part_name(number))
