"""Linear models on data far larger than memory."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from streamlin.errors import DataError, LimitError, StreamlinError, StreamlinWarning, UsageError

if TYPE_CHECKING:
    from streamlin.api.functions import fit, load
    from streamlin.api.model import Model
    from streamlin.api.trainer import Trainer

__all__ = [
    "DataError",
    "LimitError",
    "Model",
    "StreamlinError",
    "StreamlinWarning",
    "Trainer",
    "UsageError",
    "fit",
    "load",
]

# Loaded on first use, so that `streamlin --help` does not wait for them.
_HOMES = {"fit": "api.functions", "load": "api.functions", "Model": "api.model", "Trainer": "api.trainer"}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("streamlin")
    if name not in _HOMES:
        raise AttributeError(f"module 'streamlin' has no attribute {name!r}")
    return getattr(import_module(f"streamlin.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
