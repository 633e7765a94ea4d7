"""`fit` and `load`."""

import warnings
from typing import Any

from streamlin import storage
from streamlin.api.model import Model
from streamlin.config import with_config
from streamlin.errors import StreamlinWarning
from streamlin.files import PathLike
from streamlin.listener import SILENT
from streamlin.model.fitted import Fitted
from streamlin.options import FitOptions, RunOptions, refuse_leftovers, take
from streamlin.read_options import ReadOptions


def fit(data: Any, y: Any = None, **options: Any) -> Model:
    """Train a model. The keywords are the options of `streamlin fit`, with `_` for `-`."""
    from streamlin.learners.training import train
    from streamlin.sources import open_source

    options = with_config(options, "fit")
    fit_options, run, read = take(FitOptions, options), take(RunOptions, options), take(ReadOptions, options)
    refuse_leftovers(options, "fit")
    with open_source(data, y, read=read) as source:
        (fitted,) = train(source, fit_options, run, SILENT)
    return warn_and_wrap(fitted)


def warn_and_wrap(fitted: Fitted) -> Model:
    """Raise the fit's warnings at the line that called our caller, and return its public model."""
    for message in fitted.report.warnings:
        warnings.warn(message, StreamlinWarning, stacklevel=3)
    return Model(fitted)


def load(path: PathLike) -> Model:
    """Open a saved model. No code in the file is ever run."""
    return Model(storage.load(path, "model"))
