"""Tags, id lists and maps against features spelt out by hand, and the values behind hash buckets."""

import json
import zlib
from collections import Counter
from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.utils import murmurhash3_32

import streamlin
from streamlin.reporting.description import show_json
from tests.terms.bags import events

NESTED = ["tags", "ids", "counts", "site"]


def features_of(row, name):
    value = row[name]
    if value is None:
        return None
    if name in ("site", "x"):
        return {f"site={value}": 1} if name == "site" else {"x": value}
    return {f"{name}~{key}": number for key, number in (value if name == "counts" else product(value, [1]))}


def spelt_out(row, terms):
    found = {}
    for term in terms:
        factors = [features_of(row, name) for name in term.split(":")]
        if None in factors:
            found[f"{term}:missing"] = 1
            continue
        for cell in product(*(factor.items() for factor in factors)):
            found[":".join(name for name, _ in cell)] = np.prod([number for _, number in cell])
    return found


@pytest.mark.parametrize("crossed", [[], ["tags:site", "x:counts", "ids:tags"]], ids=["alone", "crossed"])
def test_the_fit_is_that_of_the_features_spelt_out(crossed):
    data = events()
    model = streamlin.fit(data, target="y", features=NESTED, terms=crossed, alpha=0.01, tol=1e-9)
    vectorizer = DictVectorizer()
    features = vectorizer.fit_transform(spelt_out(row, [*NESTED, *crossed]) for row in data.to_pylist()).toarray()
    oracle = LogisticRegression(C=1 / (0.01 * len(data)), tol=1e-10).fit(features, data["y"].to_numpy())
    assert sorted(model.feature_names_) == vectorizer.feature_names_
    np.testing.assert_allclose(model.predict_proba(data), oracle.predict_proba(features), atol=1e-5)


def test_json_lines_parquet_and_the_flat_twin_give_one_model(tmp_path):
    data = events(600, rare=70).select([*NESTED, "y"])
    pq.write_table(data, tmp_path / "data.parquet", row_group_size=170)
    lines = (
        json.dumps({k: v for k, v in row.items() if v is not None}) for row in data.to_pylist(maps_as_pydicts="strict")
    )
    (tmp_path / "data.jsonl").write_text("\n".join(lines))
    vectorizer = DictVectorizer(sparse=False)
    flat = vectorizer.fit_transform(spelt_out(row, NESTED) for row in data.to_pylist())
    options = {"alpha": 0.01, "standardize": False, "tol": 1e-9}
    twin = streamlin.fit(flat, data["y"].to_numpy(), **options)
    expected = dict(zip(vectorizer.feature_names_, twin.coef_[0], strict=True))
    for name in ("data.parquet", "data.jsonl"):
        model = streamlin.fit(tmp_path / name, target="y", **options)
        assert dict(zip(model.feature_names_, model.coef_[0], strict=True)) == pytest.approx(expected, abs=1e-6)


def test_lists_of_one_length_stay_vectors_unless_they_are_called_categories():
    data = pa.table({"ids": [[1, 2], [2, 4], [3, 1], [1, 1]] * 5, "y": [0, 1, 1, 0] * 5})
    assert streamlin.fit(data, target="y").feature_names_ == ["ids[0]", "ids[1]"]
    assert streamlin.fit(data, target="y", categorical="ids").feature_names_ == ["ids~1", "ids~2", "ids~3", "ids~4"]


def test_null_elements_are_absent_and_new_tags_are_counted():
    data = events()
    model = streamlin.fit(data, target="y", features=["tags", "counts"])

    def scored(tags, counts):
        return model.predict_proba(pa.table({"tags": [tags], "counts": pa.array([counts], data["counts"].type)}))

    expected = scored(["sale"], [("big", 2)])
    assert np.array_equal(scored(["sale", None, "sale"], [("big", 2), ("new", None), ("sale", np.nan)]), expected)
    with pytest.warns(streamlin.StreamlinWarning, match="'tags' has 1 value never seen"):
        assert np.array_equal(scored(["sale", "odd"], [("big", 2)]), expected)
    with pytest.raises(streamlin.StreamlinError, match=r"'counts'.*must be finite"):
        scored([], [("big", np.inf)])


def test_a_trainer_takes_tags_that_begin_as_nulls():
    data = events().select(["tags", "site", "y"])
    first = data[:20].set_column(0, "tags", pa.nulls(20))
    trainer = streamlin.Trainer(model="lda", target="y").partial_fit(first).partial_fit(data[20:])
    whole = streamlin.fit(pa.concat_tables([first.cast(data.schema), data[20:]]), target="y", model="lda")
    np.testing.assert_allclose(trainer.model().predict_proba(data), whole.predict_proba(data), atol=1e-9)


def test_too_many_tags_are_hashed_and_announced_once():
    data = pa.table({"tags": [[f"t{row}", f"u{row}", "ab"[row % 2]] for row in range(6000)], "y": [0, 1] * 3000})
    with pytest.warns(streamlin.StreamlinWarning) as caught:
        model = streamlin.fit(data, target="y", hash_bits=12, solver="sgd", passes=1)
    assert sum("Hashed" in str(each.message) for each in caught) == 1
    assert f"hash[{murmurhash3_32('a', zlib.crc32(b'tags'), positive=True) % 4096}] tags~a" in model.summary()


@pytest.mark.parametrize("way", ["table", "stream", "trainer"])
def test_the_model_keeps_the_commonest_values_of_its_buckets(way, tmp_path):
    data = events()
    options = {"target": "y", "features": ["site", "tags"], "hash": ["site", "tags"], "terms": "tags:site"}
    if way == "trainer":
        model = streamlin.Trainer(hash_bits=14, **options).partial_fit(data).model()
    else:
        model = streamlin.fit(
            iter(data.to_batches(90)) if way == "stream" else data, solver="sgd", hash_bits=14, **options
        )
    model.save(tmp_path / "model")
    found = show_json(streamlin.load(tmp_path / "model")._fitted)["bucket_values"]
    terms = ["site", "tags", "tags:site"]
    expected = Counter(name for row in data.to_pylist() for name in spelt_out(row, terms) if "missing" not in name)
    assert {value["value"]: value["rows"] for values in found.values() for value in values} == expected
    bucket = murmurhash3_32("b", zlib.crc32(b"site"), positive=True) % 2**14
    assert found[f"hash[{bucket}]"] == [{"term": "site", "value": "site=b", "rows": expected["site=b"]}]
