"""The `streamlin` command: its subcommands, and how each way of ending becomes an exit status."""

from typing import Any, NoReturn

import click

from streamlin.cli import BAD_USAGE, DONE, FAILED, INTERRUPTED, fit_commands, model_commands
from streamlin.cli.demo import demo
from streamlin.cli.parameters import write_examples
from streamlin.cli.terminal import say
from streamlin.errors import StreamlinError, UsageError

_SECTIONS = {
    "Train": (fit_commands.inspect, fit_commands.fit, fit_commands.compare, fit_commands.merge, demo),
    "Use a model": (
        model_commands.show,
        model_commands.evaluate,
        model_commands.predict,
        model_commands.transform,
        model_commands.export,
    ),
}


class _Main(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            _end(ctx, INTERRUPTED, "Interrupted.")
        except MemoryError:
            _end(ctx, FAILED, "Error: Out of memory. Say how much there is with --memory, such as --memory 1GB.")
        except (StreamlinError, OSError) as error:
            if isinstance(error.__cause__ or error, BrokenPipeError):
                ctx.exit(DONE)  # the reader, such as `head`, has all that it wants
            _end(ctx, BAD_USAGE if isinstance(error, UsageError) else FAILED, f"Error: {_reason(error)}")

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.commands))
        for title, commands in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(f"{c.name:{width}}", c.get_short_help_str(80)) for c in commands])
        click.Command.format_options(self, ctx, formatter)

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        write_examples(formatter, self.epilog)


def _reason(error: Exception) -> str:
    if not isinstance(error, OSError) or not error.strerror:
        return str(error)
    return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."


def _end(ctx: click.Context, status: int, message: str) -> NoReturn:
    say(message)
    ctx.exit(status)


@click.group(
    "streamlin",
    cls=_Main,
    commands=[command for commands in _SECTIONS.values() for command in commands],
    context_settings={"help_option_names": ["--help", "-h"]},
    options_metavar="",
    epilog="""
    streamlin demo
    streamlin fit data.parquet --target churned
    streamlin predict data.streamlin new.parquet --keep id -o scores.parquet
    streamlin fit --help
    """,
)
@click.version_option(package_name="streamlin", message="%(prog)s %(version)s")
def main() -> None:
    """Linear models on data far larger than memory."""
