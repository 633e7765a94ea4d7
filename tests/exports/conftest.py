import os
from functools import partial

import pytest

from tests.exports import runtimes
from tests.exports.models import Runtime

DATABASES = ["duckdb", "sqlite", "postgres"]


def _runtime(name):
    if name != "postgres":
        return Runtime(name, getattr(runtimes, f"run_{name}"))
    if "STREAMLIN_TEST_POSTGRES" not in os.environ:
        pytest.skip("STREAMLIN_TEST_POSTGRES names no PostgreSQL server")
    return Runtime(name, partial(runtimes.run_postgres, os.environ["STREAMLIN_TEST_POSTGRES"]))


@pytest.fixture(params=DATABASES)
def database(request):
    return _runtime(request.param)


@pytest.fixture(params=[*DATABASES, "onnx", "json"])
def runtime(request):
    return _runtime(request.param)
