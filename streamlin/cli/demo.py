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

_ROWS, _FEWEST_ROWS = 1_000_000, 1000
_REHEARSAL_ROWS = 5000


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
    from streamlin.reporting.typesetting import paragraph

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
        print_text("\n".join(paragraph(customers.LAW)))
        print_text(f"\n$ streamlin fit {data.name} --target {customers.TARGET} --terms auto")
        with Reporter() as reporter:
            # A rehearsal keeps compiling, which happens once, out of the time that is shown.
            _fit(customers.customers(np.random.default_rng(0), _REHEARSAL_ROWS), customers.TARGET, SILENT)
            fitted = _fit(data, customers.TARGET, reporter)
        storage.save(model, "model", fitted)
    advice = f"show {model} --report report.html" if folder else "fit YOUR_DATA --target COLUMN --terms auto"
    print_text(f"{_outcome(fitted)}\n\nNext: streamlin {advice}")


def _fit(data: object, target: str, listener: Listener) -> "Fitted":
    from streamlin.learners.training import train
    from streamlin.sources import open_source

    with open_source(data) as source:
        return train(source, FitOptions(target=target, terms=("auto",)), RunOptions(), listener)[0]


def _outcome(fitted: "Fitted") -> str:
    from streamlin.api.model import Model
    from streamlin.cli.customers import examples
    from streamlin.reporting.text import fit_text
    from streamlin.reporting.typesetting import joined, table

    people, truths = examples()
    chances = Model(fitted).predict_proba(people)[:, 1]
    rows = [
        ("{plan}, {months} months, {complaints} complaints".format(**person), f"{truth:.1%}", f"{chance:.1%}")
        for person, truth, chance in zip(people.to_pylist(), truths, chances, strict=True)
    ]
    return joined([[fit_text(fitted)], table([("chance of churn", "true", "fitted"), *rows])])
