"""Terms take the same knots from the same rows on threads, on a cluster and after an interruption."""

import pytest

from tests.runners.scanning import fitted, model_bits
from tests.runners.test_checkpoints import Interrupter, interrupted

pytestmark = pytest.mark.usefixtures("small_batches", "small_buffers")
TERMS = "curve(a, knots=5), log(b - 1e6), category(city, min_rows=50), bins(b, n=3):city"


def test_a_cluster_settles_the_terms_that_threads_do(files, client):
    here, there = (fitted(files["several"], model="lda", terms=TERMS, **run) for run in ({}, {"client": client}))
    assert model_bits(there) == model_bits(here)


@pytest.mark.parametrize("method", [{"model": "lda"}, {"solver": "sgd", "passes": 2}])
def test_a_checkpoint_keeps_the_settled_terms(files, tmp_path, method):
    options, whole, rest = {**method, "terms": TERMS, "threads": 1}, Interrupter(), Interrupter()
    expected = fitted(files["several"], whole, **options)
    interrupted(files["several"], len(whole.calls) - 1, **options, checkpoint=tmp_path / "checkpoint")
    resumed = fitted(files["several"], rest, **options, checkpoint=tmp_path / "checkpoint")
    assert model_bits(resumed) == model_bits(expected)
    assert "Sampling" in set(whole.calls) - set(rest.calls)
