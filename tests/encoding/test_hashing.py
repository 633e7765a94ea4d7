"""Hashed categories, sparse matrices, and the limits on width."""

import tracemalloc
import zlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.utils import murmurhash3_32

import streamlin
from streamlin import DataError, LimitError
from streamlin.limits import MAX_CLASSES, MAX_COLUMNS, MAX_LEVELS, MAX_MATRIX_SIDE, MAX_SPARSE_INDEX
from tests.encoding.fitting import METHODS, ONLINE, assert_reads_as, assert_right, each, fit, labels_for, said
from tests.encoding.oracle import Feature, indicator

MATRIX_METHODS = ("newton", "lda", "least-squares", "linear")


def hashed(columns, bits):
    """The documented hash: MurmurHash3 of the level's text, seeded by the CRC-32 of the column's name."""
    counts, features = np.zeros((2**bits, len(next(iter(columns.values()))))), {}
    for name, texts in columns.items():
        features |= indicator(f"{name}:missing", [text is None for text in texts])
        for row, text in enumerate(texts):
            if text is not None:
                counts[murmurhash3_32(text, zlib.crc32(name.encode()), positive=True) % 2**bits, row] += 1
    return features | {f"hash[{bucket}]": Feature(values) for bucket, values in enumerate(counts)}


@each(METHODS)
def test_hashed_columns_share_the_buckets_of_murmurhash(method):
    rng = np.random.default_rng(0)
    words = [None, "", "a", "ab", "abc", "abcd", "abcde", "Ålesund", "東京都", "a much longer level than most"]
    texts, codes = rng.choice(np.array(words, object), 1000).tolist(), rng.integers(-20, 20, 1000)
    features = hashed({"word": texts, "código": list(map(str, codes))}, bits=4)
    y = labels_for(features)
    table = pa.table({"word": texts, "código": codes, "y": y})
    model = fit(method, table, hash="word,código", hash_bits=4)
    assert_right(method, model, features, y)
    assert_reads_as(model, table, features)


@pytest.mark.parametrize(
    "retyped", [pa.int8(), pa.float32(), pa.decimal128(22, 2), pa.string(), pa.large_string()], ids=str
)
def test_a_level_has_one_bucket_whatever_its_type(retyped):
    codes = np.random.default_rng(0).integers(-20, 20, 400)
    features = hashed({"c": list(map(str, codes))}, bits=6)
    model = fit("lda", pa.table({"c": codes, "y": labels_for(features)}), hash="c", hash_bits=6)
    column = pa.array(codes).cast(retyped)
    assert_reads_as(model, pa.table({"c": column}), features)
    assert_reads_as(model, pa.table({"c": column.dictionary_encode()}), features)


def crowded(levels, quiet_rows):
    """`quiet_rows` of two levels come first, so that the others are a surprise."""
    rng = np.random.default_rng(0)
    codes = np.concatenate([rng.integers(2, size=quiet_rows), rng.permutation(2 * levels) // 2])
    return [f"u{code}" for code in codes], (rng.random(len(codes)) < 0.3 + 0.4 * (codes % 2)).astype(int)


def test_levels_are_exact_up_to_the_limit():
    texts, y = crowded(MAX_LEVELS, 0)
    model = fit("lbfgs", pa.table({"c": texts, "y": y}))
    assert model.feature_names_ == [f"c={text}" for text in sorted(set(texts))]
    assert "Hashed" not in said(model)


@pytest.mark.parametrize(
    ("place", "method"), [("file", "newton"), ("file", "lda"), *(("end of the file", each) for each in METHODS)]
)
def test_a_category_past_the_limit_is_hashed_aloud(place, method, tmp_path):
    texts, y = crowded(MAX_LEVELS + 1, 12_000 * (place != "file"))
    pq.write_table(pa.table({"c": texts, "y": y}), tmp_path / "data.parquet", row_group_size=4000)
    options = {"hash_bits": 3, "memory": "500MB", "passes": 1 if method in ONLINE else None}
    model = fit(method, tmp_path / "data.parquet", **options)
    assert f"Hashed 'c' into 2^3 features, for having more than {MAX_LEVELS:,} levels" in said(model)
    assert_allclose(model.coef_, fit(method, tmp_path / "data.parquet", hash="c", **options).coef_)


@each(MATRIX_METHODS)
def test_levels_within_the_limit_that_overflow_a_matrix_are_refused(method):
    texts, y = crowded(MAX_LEVELS, 0)
    with pytest.raises(
        LimitError, match=r"^This method holds square matrices.*--hash-bits\)\. For classes, use --model"
    ):
        fit(method, pa.table({"c": texts, "y": y}))


def test_a_stream_past_the_limit_is_hashed_if_it_was_spooled_and_else_refused_with_the_way_out():
    texts, y = crowded(MAX_LEVELS + 1, 12_000)
    batches = pa.table({"c": texts, "y": y}).to_batches(max_chunksize=4000)
    assert "Hashed 'c'" in said(fit("lbfgs", iter(batches), hash_bits=3))
    for method in ("lda", "sgd"):
        with pytest.raises(LimitError, match="--hash"):
            fit(method, iter(batches), memory="500MB")


def sparse_rows(rows, width, used, classes=2):
    """Eight entries a row among `used` columns, and the same without the empty columns."""
    rng = np.random.default_rng(0)
    columns, picks = np.linspace(0, width - 2, used).astype(int), rng.integers(used, size=8 * rows)
    values, starts = rng.exponential(size=8 * rows), np.arange(rows + 1) * 8
    narrow = sparse.csr_array((values, picks, starts), (rows, used)).toarray()
    y = labels_for(dict(enumerate(map(Feature, narrow.T))), classes)
    return sparse.csr_array((values, columns[picks], starts), (rows, width)), narrow, columns, y


@each(METHODS)
@pytest.mark.parametrize("classes", [2, 3])
def test_sparse_columns_keep_their_values(classes, method):
    X, _, _, y = sparse_rows(1000, 15, 12, classes)
    features = {f"x{index}": Feature(column) for index, column in enumerate(X.toarray().T)}
    model = fit(method, X, y)
    assert_right(method, model, features, y)
    for form in (X.tocoo(), X.tocsc(), X.toarray()):
        assert_reads_as(model, form, features)
    with pytest.raises(DataError, match="X has 14 columns, but the model was trained on 15"):
        model.predict(X[:, 1:])


@each(["auto", *ONLINE])
def test_a_million_features_are_never_made_dense(method):
    X, narrow, columns, y = sparse_rows(2000, 1_000_000, 50)
    tracemalloc.start()
    model = fit(method, X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50 * 8 * X.shape[1]  # dense, it would be 2,000 such vectors
    assert np.flatnonzero(model.coef_[0]).tolist() == columns.tolist()
    oracle = LogisticRegression(solver="newton-cholesky", tol=1e-10).fit(narrow, y)
    if method == "auto":
        assert_allclose(model.coef_[:, columns], oracle.coef_, atol=1e-4)
    elif method == "sgd":
        assert log_loss(y, model.predict_proba(X)) < log_loss(y, oracle.predict_proba(narrow)) + 0.01
    else:
        assert np.mean(model.predict(X) == y) > oracle.score(narrow, y) - 0.05


@each(MATRIX_METHODS)
@pytest.mark.parametrize("width", [MAX_MATRIX_SIDE, 1_000_000])
def test_a_method_that_needs_a_matrix_refuses_before_it_allocates_one(width, method):
    X, _, _, y = sparse_rows(200, width, 20)
    tracemalloc.start()
    with pytest.raises(LimitError, match=r"\. Have fewer features" if method == "linear" else "--solver lbfgs or sgd"):
        fit(method, X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < MAX_MATRIX_SIDE**2


@each(METHODS)
def test_the_stated_limits_are_refusals_that_give_the_limit(method):
    y = np.arange(4) % 2
    with pytest.raises(LimitError, match=f"{MAX_SPARSE_INDEX:,}"):
        fit(method, sparse.csr_array((4, MAX_SPARSE_INDEX + 1)), y)
    with pytest.raises(LimitError, match=f"{MAX_COLUMNS:,}"):
        fit(method, np.zeros((4, MAX_COLUMNS + 1)), y)
    with pytest.raises(LimitError, match="--memory"):
        fit(method, np.eye(4), y, memory="1MB")
    if method != "linear":
        labels = np.arange(2 * MAX_CLASSES + 2) // 2
        with pytest.raises(LimitError, match=f"more than {MAX_CLASSES:,} classes"):
            fit(method, np.sin(labels)[:, None], labels)


def test_columns_that_pass_the_limit_one_after_another_are_announced_together():
    rows = np.arange(6 * MAX_LEVELS)
    late = {
        name: np.char.add("v", np.maximum(rows - first, 0).astype(str)) for name, first in [("a", 0), ("b", 30_000)]
    }
    batches = pa.table({**late, "y": rows % 2}).to_batches(5000)
    with pytest.warns(streamlin.StreamlinWarning) as caught:
        streamlin.fit(pa.Table.from_batches(batches), features="a,b", solver="lbfgs", passes=1, hash_bits=4)
    (hashed,) = [str(each.message) for each in caught if "Hashed" in str(each.message)]
    assert "'a'" in hashed and "'b'" in hashed
