"""The commands that use a saved model. Each imports what it needs when it runs, to keep the others quick."""

import os
import sys
from collections.abc import Callable
from typing import Any

import click

from streamlin.cli.parameters import DATA, JSON, MODEL, READING, RESOURCES, command, declared, option, output, switch
from streamlin.cli.paths import check_output, load_model, open_data
from streamlin.cli.terminal import Reporter, print_json, print_text, say, stdout_is_file
from streamlin.config import config_text
from streamlin.errors import UsageError
from streamlin.files import check_writable, replacing
from streamlin.options import RunOptions, column_names, take
from streamlin.wording import counted

_TOP = 30
_SCANNING = (*declared(RESOURCES), *READING)
_THRESHOLD = option(
    "--threshold", "NUMBER", "For two classes: predict the second above this probability, or score.", type=float
)
_ROWS_OUT = (
    output(
        "Ends in .parquet, .csv, .tsv or .arrow, or in / for a folder of Parquet files. "
        "Default: CSV on standard output."
    ),
    option("--keep", "COLUMNS", "Copy these columns, such as a key, to the output."),
)


def _write_rows(
    write: Callable[..., int], model_file: str, data: list[str], output: str | None, keep: str | None, **keywords: Any
) -> None:
    """Run `predict` or `transform`. Keywords that are not options for reading or running go to `write`."""
    run = take(RunOptions, keywords)
    fitted = load_model(model_file)
    output = None if output == "-" else output
    if output is not None and (not output or os.path.isfile(output)):
        check_writable(output, [model_file])
    # A file appears only once it is whole, but whoever reads a pipe may be waiting for each answer.
    live = output is None or (os.path.exists(output) and not os.path.isfile(output) and not os.path.isdir(output))
    # A bar would be drawn over rows that go to the same terminal, also by way of `head`.
    with (
        open_data(data, keywords, fitted, live) as source,
        Reporter(bar=output is not None or stdout_is_file()) as reporter,
    ):
        rows = write(fitted, source, run, reporter, output, keep=column_names(keep or ""), **keywords)
    if output is not None:
        say(f"Wrote {counted(rows, 'row')} to {output}")


@command(
    MODEL, DATA, *_ROWS_OUT, _THRESHOLD,
    option("--top", "K", "Write only the K likeliest classes, as class_1, p_1, ...", type=int),
    option("--explain", "N", "Add the N terms that move each score most, as reason_1, effect_1, ...", type=int),
    *_SCANNING,
    examples="""
    streamlin predict data.streamlin new.parquet --keep id -o scores.parquet
    streamlin predict data.streamlin new.csv --threshold 0.3 | head
    streamlin predict data.streamlin new.csv --keep id --explain 3
    """,
)  # fmt: skip
def predict(**keywords: Any) -> None:
    """Write a prediction for every row, in order.

    The columns are those kept, then the prediction, then a probability (or a score) for each class.
    """
    from streamlin.scoring.outputs import write_predictions

    _write_rows(write_predictions, **keywords)


@command(
    MODEL, DATA, *_ROWS_OUT,
    option("--components", "K", "Write only the first K coordinates.", type=int),
    *_SCANNING,
    examples="""
    streamlin fit data.parquet --target plan --model lda -o lda.streamlin
    streamlin transform lda.streamlin data.parquet --keep plan -o fisher.csv
    """,
)  # fmt: skip
def transform(**keywords: Any) -> None:
    """Write every row's Fisher coordinates under an LDA model.

    The columns are those kept, then ld1, ld2, ...: at most one fewer than the classes.
    """
    from streamlin.scoring.outputs import write_coordinates

    _write_rows(write_coordinates, **keywords)


@command(
    MODEL, DATA,
    option("--by", "COLUMN", "Also measure each segment: region, 'year_month(t)', 'bins(age, 30, 65)'."),
    switch("--held-out", "Use only the rows that the model's own --holdout kept back."),
    option("--top", "K", "Also give how often the true class is among the K likeliest.", type=int),
    option("--report", "FILE.html", "Also write a page of charts."),
    _THRESHOLD, JSON,
    *declared(["target", "where"], target="Where the labels are, if not where they were in training."),
    *_SCANNING,
    examples="""
    streamlin evaluate data.streamlin test.parquet
    streamlin evaluate data.streamlin test.parquet --report report.html
    streamlin evaluate data.streamlin data.parquet --held-out --by plan
    """,
)  # fmt: skip
def evaluate(model_file: str, data: list[str], report: str | None, as_json: bool, **keywords: Any) -> None:
    """Measure a model on labelled data, beside a baseline."""
    from streamlin.reporting.evaluation import evaluation_text
    from streamlin.scoring import evaluation

    asked = {name: keywords.pop(name) for name in ("target", "where", "threshold", "top", "by", "held_out")}
    run, fitted = take(RunOptions, keywords), load_model(model_file)
    with open_data(data, keywords, fitted) as source, Reporter() as reporter:
        if report is not None:
            check_output(report, [model_file, *source.paths()], "report")
        results = evaluation.evaluate(fitted, source, run, reporter, report=report, **asked)
    print_json(results) if as_json else print_text(evaluation_text(results))
    if report is not None:
        say(f"Wrote the report to {report}")


@command(
    MODEL,
    option("--top", "N", f"List the N most important terms or features. Default: {_TOP}.", type=click.IntRange(1)),
    switch("--all everything", "List every term and feature."),
    option("--report", "FILE.html", "Also write a page that draws the terms."),
    switch("--config as_config", "Print the model's options, as a file for fit --config."),
    JSON,
    examples="""
    streamlin show data.streamlin
    streamlin show data.streamlin --report model.html
    streamlin show data.streamlin --json
    streamlin show data.streamlin --config > options.toml
    """,
)  # fmt: skip
def show(
    model_file: str, top: int | None, everything: bool, report: str | None, as_config: bool, as_json: bool
) -> None:
    """Print a model's terms and coefficients, or draw them."""
    from streamlin.reporting.description import show_json
    from streamlin.reporting.model_report import DRAWN_TERMS, write_model_report
    from streamlin.reporting.text import show_text

    if as_config:
        if top is not None or everything or report is not None or as_json:
            raise UsageError("--config prints the options alone; leave out --top, --all, --report and --json.")
        fitted = load_model(model_file)
        print_text(config_text(fitted.options, fitted.design.reading))
        return
    if top is not None and (everything or as_json):
        raise UsageError(f"{'--json' if as_json else '--all'} lists every feature; leave out --top.")
    fitted = load_model(model_file)
    if report is not None:
        check_output(report, [model_file], "report")
        write_model_report(report, fitted, None if everything else top or DRAWN_TERMS)
    print_json(show_json(fitted)) if as_json else print_text(show_text(fitted, None if everything else top or _TOP))
    if report is not None:
        say(f"Wrote the report to {report}")


@command(
    MODEL,
    option("--to", "FORMAT", "sql, onnx or json.", type=click.Choice(["sql", "onnx", "json"]), required=True),
    output("Default: standard output."),
    option("--dialect", "NAME", "For sql: duckdb (default), postgres or sqlite."),
    option("--table", "NAME", "For sql: the table to select from. Default: data."),
    option("--keep", "COLUMNS", "For sql: also select these columns, such as a key. Names, not globs."),
    examples="""
    streamlin export data.streamlin --to sql --dialect postgres --table users
    streamlin export data.streamlin --to onnx -o model.onnx
    """,
)  # fmt: skip
def export(model_file: str, to: str, output: str | None, **for_sql: str | None) -> None:
    """Write a scorer that needs no streamlin: SQL, ONNX or JSON."""
    from streamlin import exports

    output = None if output == "-" else output
    if output is not None:
        check_output(output, [model_file], "export")
    scorer = exports.export(load_model(model_file), to, **for_sql)
    content = scorer if isinstance(scorer, bytes) else (scorer.rstrip("\n") + "\n").encode()
    if output is not None:
        with replacing(output) as unfinished:
            unfinished.write_bytes(content)
        say(f"Wrote the scorer to {output}")
    elif not sys.stdout.isatty():
        click.echo(content, nl=False)
    elif isinstance(scorer, str):
        print_text(scorer)
    else:
        raise UsageError(f"--to {to} is binary; name a file with -o.")
