"""`fit` and `load`."""

import warnings
from typing import Any

from streamlin import storage
from streamlin.api.model import Model
from streamlin.config import with_config
from streamlin.errors import StreamlinWarning
from streamlin.files import PathLike, check_writable
from streamlin.listener import SILENT
from streamlin.model.fitted import Fitted
from streamlin.options import refuse_leftovers
from streamlin.wording import counted


def fit(data: Any, y: Any = None, **options: Any) -> Model:
    """Train a model. The keywords are the options of `streamlin fit`, with `_` for `-`.

    The model is saved only if `output` names a file. Ctrl-C on a stream then saves what was learnt before it is raised.
    """
    from streamlin.learners.request import FitRequest

    options = with_config(options, "fit")
    request = FitRequest.of(options, options.pop("output", None))
    refuse_leftovers(options, "fit")
    with request.opened(data, y) as source:
        if request.output is not None:
            check_writable(request.output, [*source.paths(), *filter(None, [request.run.checkpoint])])
        fitted = request.fit(source, SILENT)
    if request.was_stopped:
        raise KeyboardInterrupt(f"Saved the model of {counted(fitted.report.rows, 'row')} to {request.output}")
    return warn_and_wrap(fitted)


def warn_and_wrap(fitted: Fitted) -> Model:
    """Raise the fit's warnings at the line that called our caller, and return its public model."""
    for message in fitted.report.warnings:
        warnings.warn(message, StreamlinWarning, stacklevel=3)
    return Model(fitted)


def load(path: PathLike) -> Model:
    """Open a saved model. No code in the file is ever run."""
    return Model(storage.load(path, "model"))
