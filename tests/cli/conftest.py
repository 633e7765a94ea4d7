import pyarrow.parquet as pq
import pytest

from tests.cli.driving import customers, run


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Each test runs in a folder of its own, which holds data.parquet."""
    monkeypatch.chdir(tmp_path)
    pq.write_table(customers(), "data.parquet", row_group_size=250)
    return tmp_path


@pytest.fixture
def model():
    run("fit data.parquet")
    return "data.streamlin"
