"""Whole jobs, wherever they run."""

import os
import signal

import dask.dataframe as dd
import numpy as np
import pyarrow.parquet as pq
import pytest

import streamlin
from streamlin import LimitError
from streamlin.api.model import Model
from tests.runners.scanning import EXACT, ONLINE, ROWS, Recorder, fitted, model_bits, table

pytestmark = pytest.mark.usefixtures("small_batches")


@pytest.mark.parametrize(
    "method, name", [*((method, "several") for method in EXACT), ("newton", "giant"), ("newton", "text")]
)
def test_exact_methods_give_the_same_bits_on_one_thread_two_threads_and_two_workers(files, client, method, name):
    expected = model_bits(fitted(files[name], **EXACT[method], threads=1))
    assert model_bits(fitted(files[name], **EXACT[method], threads=2)) == expected
    assert model_bits(fitted(files[name], **EXACT[method], client=client)) == expected


def test_a_worker_killed_between_two_steps_changes_no_bit(files, client):
    alive = [*client.run(os.getpid).values()][:1]
    killer = Recorder(lambda rows: alive and os.kill(alive.pop(), signal.SIGKILL))
    expected = model_bits(fitted(files["tiny"], passes=2))
    assert model_bits(fitted(files["tiny"], killer, passes=2, client=client)) == expected
    assert not alive


@pytest.mark.parametrize("method", ONLINE)
def test_online_learners_come_near_on_a_cluster(files, client, method):
    there, here = (Model(fitted(files["tiny"], **ONLINE[method], client=each)) for each in (client, None))
    assert np.mean(there.predict(files["tiny"]) == here.predict(files["tiny"])) > 0.9


def test_a_dask_frame_is_fitted_evaluated_and_scored_on_a_cluster(files, client):
    frame = dd.from_pandas(table().to_pandas(), npartitions=3)
    model, expected = streamlin.fit(frame, passes=3, client=client), streamlin.fit(frame, passes=3)
    assert model.coef_.tobytes() == expected.coef_.tobytes()
    assert model.evaluate(frame, client=client) == expected.evaluate(frame)
    assert np.array_equal(model.predict(frame, client=client), expected.predict(table()))


def test_a_category_that_a_worker_finds_crowded_is_hashed(client, tmp_path):
    rows, path = table(2 * ROWS), tmp_path / "crowded.parquet"
    late = [f"id{row if row > ROWS else row % 3}" for row in range(len(rows))]
    pq.write_table(rows.append_column("user", [late]), path, row_group_size=4000)
    there, here = (fitted(path, solver="lbfgs", passes=2, hash_bits=14, client=each) for each in (client, None))
    assert there.design.hash_bits == 14 and model_bits(there) == model_bits(here)


def test_what_cannot_fit_is_refused_before_any_row_is_scanned():
    wide = np.random.default_rng(0).normal(size=(50, 4000))
    recorder = Recorder()
    with pytest.raises(LimitError, match=r"needs about .* GB of memory, and the budget is 500 MB\. Raise --memory"):
        fitted((wide, wide[:, 0] > 0), recorder, model="lda", memory="500MB")
    assert not recorder.steps


def test_a_tight_budget_changes_no_bit(files):
    """It has room for two threads of eight. With none for the Hessian, the fit would rightly take another solver."""
    tight, roomy = (fitted(files["tiny"], threads=8, memory=memory) for memory in ("254MB", "8GB"))
    assert model_bits(tight) == model_bits(roomy)
