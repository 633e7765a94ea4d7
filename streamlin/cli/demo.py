"""`streamlin demo`: a fit that can be checked against the truth."""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

import click
import numpy as np

from streamlin import storage
from streamlin.cli.parameters import command, option
from streamlin.cli.terminal import Reporter, print_text
from streamlin.errors import UsageError
from streamlin.files import replacing
from streamlin.listener import SILENT, Listener
from streamlin.options import FitOptions, RunOptions
from streamlin.wording import in_bytes

if TYPE_CHECKING:
    from streamlin.model.fitted import Fitted

_ROWS, _FEWEST_ROWS = 3_000_000, 1000


@command(
    option("--rows", "N", f"How many customers. Default: {_ROWS}.", type=click.IntRange(_FEWEST_ROWS), default=_ROWS),
    option("--folder", "FOLDER", "Keep the data and the model here. Default: remove them.", type=Path),
    examples="""
    streamlin demo
    streamlin demo --rows 50000000 --folder demo
    """,
)
def demo(rows: int, folder: Path | None) -> None:
    """Write a synthetic Parquet file, fit it and show the result."""
    from streamlin.cli import customers

    with tempfile.TemporaryDirectory(prefix="streamlin-") as scratch:
        place = folder or Path(scratch)
        data, model = place / "customers.parquet", place / "customers.streamlin"
        place.mkdir(parents=True, exist_ok=True)
        if data.exists() or model.exists():
            raise UsageError(f"{place} already holds customers; name another --folder.")
        with Reporter() as reporter, replacing(data) as unfinished:
            reporter.begin("Writing", rows)
            customers.write_customers(unfinished, rows, reporter.advance)
        size = in_bytes(data.stat().st_size)
        print_text(f"Wrote {rows:,} synthetic customers ({size}), who churn by a known law.")
        print_text(f"\n$ streamlin fit {data.name} --target {customers.TARGET} --alpha 0")
        with Reporter() as reporter:
            # A rehearsal keeps compiling, which happens once, out of the time that is shown.
            _fit(customers.customers(np.random.default_rng(0), _FEWEST_ROWS), customers.TARGET, SILENT)
            fitted = _fit(data, customers.TARGET, reporter)
        storage.save(model, "model", fitted)
    advice = f"evaluate {model} {data}" if folder else "fit YOUR_DATA --target COLUMN"
    print_text(f"{_outcome(fitted, customers.TRUTH)}\n\nNext: streamlin {advice}")


def _fit(data: object, target: str, listener: Listener) -> "Fitted":
    from streamlin.learners.training import train
    from streamlin.sources import open_source

    with open_source(data) as source:
        return train(source, FitOptions(target=target, alpha=0), RunOptions(), listener)[0]


def _outcome(fitted: "Fitted", truth: dict[str, float]) -> str:
    from streamlin.reporting.description import show_json
    from streamlin.reporting.text import fit_text
    from streamlin.reporting.typesetting import joined, table

    shown = show_json(fitted)
    places = {name: shown["features"].index(name) for name in truth}
    rows = [
        (name, f"{truth[name]:.4f}", f"{shown['coef'][0][at]:.4f}", f"{shown['std_error'][0][at]:.4f}")
        for name, at in places.items()
    ]
    summary = fit_text(fitted).partition("\n\n")[0]
    return joined([[summary], table([("log-odds of churn", "true", "fitted", "std error"), *rows])])
