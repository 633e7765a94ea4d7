"""Click commands and options, generated from the options' one declaration, with their help in sections."""

import inspect
from collections.abc import Callable, Collection, Sequence
from dataclasses import fields
from typing import Any

import click

from streamlin.options import OPTION_GROUPS, FitOptions, flag
from streamlin.read_options import FORMATS, READ_OPTIONS

_DECLARED = {option.name: option.metadata for kind in OPTION_GROUPS for option in fields(kind)}
FIT = tuple(option.name for option in fields(FitOptions))
RESOURCES = ("threads", "memory", "scheduler", "workers")
LEARNING = ("init", "save_every")
CHECKPOINTS = ("checkpoint", "checkpoint_every")

# In the order of the help. An option that is not named here comes first, under "Options".
_SECTIONS = {
    "Columns": ("target", "features", "terms", "exclude", "categorical", "hash", "hash_bits", "nulls"),
    "Rows": ("where", "holdout", "group", "weight", "class_weight"),
    "Model": ("model", "alpha", "l1_ratio", "shrinkage", "standardize", "intercept", "offset", "std_errors"),
    "Solver": ("solver", "passes", "tol", "seed", "learning_rate", "shuffle", "average"),
    "Going on learning": (*LEARNING, "half_life"),
    "Resources": (*RESOURCES, *CHECKPOINTS),
    "Reading text": READ_OPTIONS,
}
_HELP_COLUMN = 23


class _Command(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        options = [parameter for parameter in self.get_params(ctx) if isinstance(parameter, click.Option)]
        rows = {option.name: row for option in options if (row := option.get_help_record(ctx))}
        sections = {title: [rows.pop(n) for n in names if n in rows] for title, names in _SECTIONS.items()}
        for title, section in {"Options": list(rows.values()), **sections}.items():
            if section:
                with formatter.section(title):
                    formatter.write_dl([(f"{term:{_HELP_COLUMN}}", text) for term, text in section], _HELP_COLUMN)

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        write_examples(formatter, self.epilog)


def write_examples(formatter: click.HelpFormatter, examples: str | None) -> None:
    with formatter.section("Examples"):
        formatter.write("".join(f"  {line}\n" for line in inspect.cleandoc(examples or "").splitlines()))


def command(*parameters: click.Parameter, examples: str) -> Callable[[Callable[..., None]], click.Command]:
    return click.command(cls=_Command, params=list(parameters), epilog=examples)


def _joined(ctx: click.Context, option: click.Parameter, given: Sequence[str]) -> str | None:
    return ",".join(given) if given else None


def option(spelling: str, metavar: str, help: str, **settings: Any) -> click.Option:
    """A list of columns may be given in several parts."""
    if metavar == "COLUMNS":
        settings |= {"multiple": True, "callback": _joined}
    if metavar == "TERMS":
        settings |= {"multiple": True}
    return click.Option(spelling.split(), metavar=metavar, help=help, **settings)


def switch(spelling: str, help: str) -> click.Option:
    return click.Option(spelling.split(), is_flag=True, help=help)


def declared(names: Collection[str], **helps: str) -> list[click.Option]:
    """Their values stay text, or None if not given, for `FitOptions` and `RunOptions` to judge."""
    options = []
    for name in names:
        metavar, help = _DECLARED[name]["metavar"], helps.get(name, _DECLARED[name]["help"])
        negation = click.Option([flag(name), name], is_flag=True, flag_value=False, default=None, help=help)
        options.append(option(flag(name), metavar, help) if metavar else negation)
    return options


def output(help: str, **settings: Any) -> click.Option:
    return option("-o --output", "FILE", help, **settings)


MODEL = click.Argument(["model_file"], metavar="MODEL")
DATA = click.Argument(["data"], nargs=-1, required=True)
JSON = switch("--json as_json", "Print one JSON object instead of text.")
READING = (
    option(
        "--format", "NAME", f"{', '.join(FORMATS)}. Default: by the ending, else by the content.",
        type=click.Choice(FORMATS, case_sensitive=False),
    ),
    option("--delimiter", "SIGN", "Between cells: a sign, tab or space. Default: detected."),
    option("--decimal", "SIGN", "The decimal mark, . or , (the other may group thousands)."),
    option("--encoding", "NAME", "Such as cp1252 or utf-16. Default: UTF-8."),
    option("--skip-rows", "N", "Ignore the first N lines.", type=int),
    click.Option(["--header/--no-header"], default=None, help="Whether the first row holds the names."),
    option("--na", "TEXT", "One more spelling of a missing value; may be repeated.", multiple=True),
    option("--quote", "SIGN|none", 'Around a cell that holds separators. Default: ".'),
    option("--escape", "SIGN", "Makes the next sign plain text, such as a backslash."),
    option("--date-format", "PATTERN", "For dates that are not ISO 8601, such as '%d/%m/%Y'."),
    option("--units", "SIGNS", "Drop these signs around a number, such as '%$'."),
    switch("--skip-bad-rows", "Leave out, and count, rows with too few or too many cells, or bad JSON."),
)  # fmt: skip
