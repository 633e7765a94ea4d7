"""A cluster's tasks each sum their own groups, and give the errors that one shared table gives."""

import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import streamlin
from tests.learners.tables import written
from tests.learners.test_inference import FEATURES, FRAME


@pytest.mark.parametrize(
    "options", [{"target": "three", "group": "g"}, {"target": "linear", "model": "linear", "offset": "o"}]
)
def test_a_cluster_changes_no_bit_of_a_sandwich(options, client, small_batches, tmp_path):
    path = written(tmp_path / "data.parquet", pd.concat([FRAME] * 8), 500)
    options = {"features": FEATURES, "std_errors": "robust", **options}
    on_threads = streamlin.fit(path, threads=2, **options)
    assert_array_equal(streamlin.fit(path, client=client, **options).covariance_, on_threads.covariance_)
