from contextlib import closing

import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from distributed import Client

from streamlin.runners.dask.local_cluster import local_cluster
from tests.runners.scanning import BATCH_ROWS, table


@pytest.fixture(scope="package")
def cluster():
    """Two worker processes, and the function that replaces dead ones."""
    with local_cluster(workers=2, threads=1) as started:
        yield started


@pytest.fixture
def client(cluster):
    client, tend = cluster
    tend()
    client.wait_for_workers(2)
    return client


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr("streamlin.encoding.encoder._BATCH_ROWS", (BATCH_ROWS, BATCH_ROWS))


@pytest.fixture
def small_buffers(monkeypatch):
    """Online learners take a pass in many steps, and offer each to the checkpoint."""
    monkeypatch.setattr("streamlin.runners.mixing._SMALL_CELLS", 0)
    monkeypatch.setattr("streamlin.runners.mixing._STRATUM_ROWS", (BATCH_ROWS, BATCH_ROWS))
    monkeypatch.setattr("streamlin.runners.mixing._STRATA", (2, 2))
    monkeypatch.setattr("streamlin.learners.online.passes._COPY_SHARE", 0)


@pytest.fixture
def default_client(client):
    with closing(Client(client.scheduler.address)) as default:
        yield default


@pytest.fixture(scope="package")
def files(tmp_path_factory):
    """The same rows, stored in each way that is planned differently."""
    folder, rows = tmp_path_factory.mktemp("files"), table()
    pq.write_table(rows, folder / "giant.parquet", row_group_size=len(rows))
    pq.write_table(rows, folder / "tiny.parquet", row_group_size=97)
    pyarrow.csv.write_csv(rows, folder / "text.csv")
    (folder / "several").mkdir()
    for number, (start, length) in enumerate([(0, 700), (700, 0), (700, 6000), (6700, 1), (6701, None)]):
        pq.write_table(rows.slice(start, length), folder / "several" / f"{number}.parquet", row_group_size=2500)
    return {path.stem: path for path in folder.iterdir()}
