"""Under --where, the excluded rows of a text file neither stop a fit nor decide a type."""

import numpy as np
import pandas as pd
import pytest

import streamlin
from streamlin import DataError

RANDOM = np.random.default_rng(0)
GOOD = pd.DataFrame({"year": 2024, "x": RANDOM.normal(size=60), "kind": ["a", "b", None] * 20, "y": RANDOM.random(60)})
OPTIONS = {"target": "y", "model": "linear", "exclude": "year"}


def mixed(rows, **cells):
    return pd.concat([GOOD.sample(rows, replace=True, random_state=0).assign(year=2020, **cells), GOOD])


@pytest.mark.parametrize(
    "data",
    [
        mixed(2, x="broken", y="?!"),
        mixed(300, x=[f"word{row % 9}" for row in range(300)]),
        mixed(15_000, x="unknown"),
        mixed(300, kind=np.arange(300)),
    ],
    ids=["bad cells", "words among numbers", "one word for long", "numbers among words"],
)
def test_a_filtered_fit_is_that_of_the_matching_rows(data, tmp_path):
    data.to_csv(tmp_path / "all.csv", index=False)
    model, alone = streamlin.fit(tmp_path / "all.csv", where="year > 2020", **OPTIONS), streamlin.fit(GOOD, **OPTIONS)
    assert list(model.feature_names_) == list(alone.feature_names_)
    np.testing.assert_allclose(model.coef_, alone.coef_, atol=1e-12)
    assert model.evaluate(tmp_path / "all.csv", where="year > 2020")["rows"] == len(GOOD)


def test_a_bad_cell_in_a_matching_row_is_named(tmp_path):
    pd.concat([mixed(2, x="broken"), GOOD[:1].assign(x="oops")]).to_csv(tmp_path / "all.csv", index=False)
    with pytest.raises(DataError, match=r"'x', row 63: 'oops'.*leave it out\.$"):
        streamlin.fit(tmp_path / "all.csv", where="year > 2020", **OPTIONS)


def test_input_that_is_parsed_first_says_so(tmp_path):
    mixed(2, x="broken").to_json(tmp_path / "all.jsonl", orient="records", lines=True)
    with pytest.raises(DataError, match=r"broken.*parsed before --where"):
        streamlin.fit(tmp_path / "all.jsonl", where="year > 2020", **OPTIONS)
