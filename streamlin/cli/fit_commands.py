"""The commands that make a model. Each imports what it needs when it runs, to keep the others quick."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from streamlin import storage
from streamlin.cli import INTERRUPTED
from streamlin.cli.parameters import (
    CHECKPOINTS,
    DATA,
    FIT,
    JSON,
    LEARNING,
    READING,
    RESOURCES,
    command,
    declared,
    option,
    output,
)
from streamlin.cli.paths import check_model_output, default_model_file, expanded, load_model, open_data
from streamlin.cli.terminal import Reporter, print_json, print_text, say
from streamlin.config import with_config
from streamlin.options import COMPARE_OPTIONS, SOLVE_OPTIONS, FitOptions, RunOptions, require_features, take
from streamlin.wording import counted

if TYPE_CHECKING:
    from streamlin.model.fitted import Fitted

_CONFIG = option("--config", "FILE.toml", "Take options from a file, as show --config writes it. Those typed here win.")


@command(
    DATA,
    output("Save the model here. Default: the data's stem plus .streamlin, in the current folder."),
    JSON, _CONFIG, *declared([*FIT, *LEARNING, *RESOURCES, *CHECKPOINTS]), *READING,
    examples="""
    streamlin fit data.parquet --target churned
    streamlin fit data.parquet --target churned --terms auto --holdout 0.2
    streamlin fit data.parquet --target 'spend > 50' --holdout 'month >= 11'
    streamlin fit tickets.csv --target queue --terms 'words(text)'
    streamlin fit 'logs/*.csv.gz' --model lda --exclude 'id,raw_*'
    streamlin fit s3://bucket/clicks/ --solver sgd --checkpoint clicks.part
    streamlin fit tuesday.parquet --init monday.streamlin -o both.streamlin
    """,
)  # fmt: skip
def fit(data: list[str], output: str | None, as_json: bool, **keywords: Any) -> None:
    """Train a model, print a summary and save it.

    DATA is Parquet, Arrow, CSV, JSON Lines or LIBSVM: files, folders, globs or URIs, or - for standard input.
    """
    from streamlin.learners.request import FitRequest

    path = default_model_file(data[0]) if output is None else output
    request = FitRequest.of(_configured(keywords), path)
    try:
        with request.opened(list(data)) as source, Reporter() as reporter:
            check_model_output(path, source.paths(), request.run.checkpoint)
            fitted = request.fit(source, reporter)
    except KeyboardInterrupt as interrupt:
        if interrupt.args:
            say(str(interrupt))
        raise
    if not request.was_stopped:
        _announce(fitted, path, as_json)
        return
    # The same Ctrl-C may have ended whatever reads the summary.
    with suppress(BrokenPipeError):
        _summarise(fitted, as_json)
    say(f"Interrupted. Saved the model of {counted(fitted.report.rows, 'row')} to {path}")
    click.get_current_context().exit(INTERRUPTED)


@command(
    DATA, JSON, _CONFIG, *declared([*FIT, "threads", "memory"]), *READING,
    examples="""
    streamlin inspect data.parquet
    streamlin inspect data.parquet --target churned --exclude spend --model lda
    """,
)  # fmt: skip
def inspect(data: list[str], as_json: bool, **keywords: Any) -> None:
    """Show the columns, their roles and the plan of a fit.

    It trains nothing and reads only footers and a sample, so it is quick on data of any size. It takes
    the options of fit, and needs no target.
    """
    keywords = _configured(keywords)
    options, run = take(FitOptions, keywords), take(RunOptions, keywords)
    with open_data(data, keywords) as source, Reporter() as reporter:
        from streamlin.inspection import findings, text

        found = findings.inspect(source, options, run)
        print_json(found) if as_json else print_text(text.inspection_text(found))
        for warning in found["warnings"]:
            reporter.warn(warning)


@command(
    DATA,
    output("Save the best model here."),
    JSON,
    _CONFIG,
    *declared(
        [*COMPARE_OPTIONS, *RESOURCES, *CHECKPOINTS],
        holdout="Rank on these rows: a fraction (default 0.2), or a rule such as 'month >= 11'.",
    ),
    *READING,
    examples="""
    streamlin compare data.parquet --target churned
    streamlin compare data.parquet --target plan -o best.streamlin
    """,
)
def compare(data: list[str], output: str | None, as_json: bool, **keywords: Any) -> None:
    """Train all four classifiers in one scan, and rank them.

    They are LDA, least squares, the perceptron and logistic regression by SGD. They are ranked on a
    holdout: by AUC for two classes, else by accuracy.
    """
    import streamlin.learners.compare
    from streamlin.reporting.comparison import comparison_json, comparison_text

    def save_best(models: "list[Fitted]") -> None:
        if output is not None:
            storage.save(output, "model", models[0])

    keywords = _configured(keywords)
    run = take(RunOptions, keywords)
    require_features(keywords.get("features"))
    with open_data(data, keywords) as source, Reporter() as reporter:
        if output is not None:
            check_model_output(output, source.paths(), run.checkpoint)
        models = streamlin.learners.compare.compare(source, _given(keywords), run, reporter, deliver=save_best)
    print_json(comparison_json(models)) if as_json else print_text(comparison_text(models))
    if output is not None:
        say(f"Saved the best model, {models[0].options.model}, to {output}")


@command(
    click.Argument(["model_files"], metavar="MODEL...", nargs=-1, required=True),
    output("Save the result here.", required=True),
    JSON,
    *declared(
        SOLVE_OPTIONS,
        model="Solve the same sums as lda or as least-squares.",
        alpha="For least-squares and linear: strength of the penalty.",
    ),
    examples="""
    streamlin merge monday.streamlin tuesday.streamlin -o both.streamlin
    streamlin merge both.streamlin --shrinkage 0.1 -o shrunk.streamlin
    """,
)
def merge(model_files: list[str], output: str, as_json: bool, **keywords: Any) -> None:
    """Combine one-pass models exactly, or solve one again.

    Models of lda, least-squares or linear that were trained on different rows become the model of all
    those rows. No data is read. Options that are not given stay as they were.
    """
    from streamlin.learners.moments import merging

    model_files = expanded(model_files)
    check_model_output(output, model_files)
    with Reporter() as reporter:
        merged = merging.merge([load_model(path) for path in model_files], model_files, _given(keywords))
        for warning in merged.report.warnings:
            reporter.warn(warning)
    storage.save(output, "model", merged)
    _announce(merged, output, as_json)


def _configured(keywords: dict[str, Any]) -> dict[str, Any]:
    """Return the options that were typed, and for the others those of the --config file."""
    context = click.get_current_context()
    typed = {n: value for n, value in keywords.items() if context.get_parameter_source(n) != ParameterSource.DEFAULT}
    return with_config(typed, str(context.command.name), accepted=keywords)


def _given(keywords: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in keywords.items() if value is not None}


def _announce(fitted: "Fitted", path: str, as_json: bool) -> None:
    _summarise(fitted, as_json)
    say(f"Saved the model to {path}")


def _summarise(fitted: "Fitted", as_json: bool) -> None:
    if as_json:
        from streamlin.reporting.description import fit_json

        print_json(fit_json(fitted))
    else:
        from streamlin.reporting.text import fit_text

        print_text(fit_text(fitted))
