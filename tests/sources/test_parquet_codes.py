"""Strings that Parquet stores as a small dictionary are read as codes, and give the same model."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import streamlin
from streamlin.errors import DataError
from streamlin.inspection.findings import inspect
from streamlin.options import FitOptions, RunOptions
from streamlin.sources import open_source

ROWS = 6000
RNG = np.random.default_rng(0)


def words(levels, kind=None):
    return pa.array(np.char.add("word ", RNG.integers(0, levels, ROWS).astype(str)), kind, mask=RNG.random(ROWS) < 0.1)


def coded_in(path, wanted, columns=None, batch_rows=2048):
    source = open_source(path)
    columns = columns or source.schema.names
    batches = list(source.splits[0].coding(frozenset(wanted)).read(columns, batch_rows))
    assert pa.Table.from_batches(batches).to_pydict() == pq.read_table(path).flatten().select(columns).to_pydict()
    return [field.name for field in batches[0].schema if pa.types.is_dictionary(field.type)]


def test_only_small_vocabularies_that_were_asked_for_are_coded(tmp_path):
    nested = pa.StructArray.from_arrays([words(3), words(3)], ["a", "b"])
    table = pa.table(
        {"nested": nested, "few": words(9), "large": words(9, pa.large_string()), "kept": words(9), "many": words(9000)}
    )
    pq.write_table(table, tmp_path / "t.parquet")
    assert coded_in(tmp_path / "t.parquet", ["nested.b", "few", "large", "many"]) == ["nested.b", "few", "large"]


@pytest.mark.parametrize(
    "writing",
    [
        {"use_dictionary": False},
        {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"},
        {"dictionary_pagesize_limit": 100, "write_batch_size": 50},
    ],
)
def test_strings_that_are_written_out_are_not_coded(tmp_path, writing):
    pq.write_table(pa.table({"word": words(500)}), tmp_path / "t.parquet", **writing)
    assert coded_in(tmp_path / "t.parquet", ["word"]) == []


def test_a_skewed_column_is_coded_though_its_codes_compress(tmp_path):
    ranks = np.minimum(np.random.default_rng(0).zipf(1.8, 200_000), 200)
    pq.write_table(pa.table({"word": np.char.add("word ", ranks.astype(str))}), tmp_path / "t.parquet")
    chunk = pq.read_metadata(tmp_path / "t.parquet").row_group(0).column(0)
    assert chunk.total_uncompressed_size - chunk.total_compressed_size > 1 << 15
    assert coded_in(tmp_path / "t.parquet", ["word"], batch_rows=1 << 16) == ["word"]


def test_the_dictionaries_of_one_reader_are_bounded(tmp_path):
    pq.write_table(pa.table({"a": words(2500), "b": words(2000), "c": words(9)}), tmp_path / "t.parquet")
    assert coded_in(tmp_path / "t.parquet", "abc", batch_rows=ROWS) == ["b", "c"]


def test_a_code_beyond_the_dictionary_is_refused(tmp_path):
    path, table = tmp_path / "t.parquet", pa.table({"word": ["a", "b", "c"] * 400, "y": [0, 1] * 600})
    pq.write_table(table, path, compression="none")
    chunk, content = pq.read_metadata(path).row_group(0).column(0), bytearray(path.read_bytes())
    content[chunk.dictionary_page_offset + chunk.total_compressed_size - 5] = 0xFF  # four codes of 3
    path.write_bytes(content)
    with pytest.raises(DataError, match=r"t\.parquet cannot be read"):
        list(open_source(path).splits[0].coding(frozenset(["word"])).read(["word"], 2048))


@pytest.mark.filterwarnings("ignore::streamlin.StreamlinWarning")
@pytest.mark.parametrize(
    "options",
    [
        {"model": "lda"},
        {"hash": "city", "hash_bits": 5},
        {"holdout": "shop == 'word 1'", "nulls": "drop"},
        {"solver": "sgd", "passes": 2},
    ],
)
def test_a_model_is_the_same_from_codes_as_from_strings(tmp_path, options):
    late = pa.concat_arrays([pa.nulls(2000, pa.string()), words(4).slice(2000)])
    columns = {"city": words(250), "shop": words(5), "late": late, "x": RNG.normal(size=ROWS)}
    table = pa.table({**columns, "y": RNG.integers(0, 2, ROWS)})
    coded, plain = tmp_path / "coded.parquet", tmp_path / "plain.parquet"
    pq.write_table(table, coded, row_group_size=2000)
    pq.write_table(table, plain, row_group_size=2000, use_dictionary=False)
    found, expected = streamlin.fit(coded, **options), streamlin.fit(plain, **options)
    assert list(found.feature_names_) == list(expected.feature_names_)
    np.testing.assert_allclose(found.decision_function(coded), expected.decision_function(plain), atol=1e-9)
    assert {batch["shop"].type for batch in found.predict_batches(coded, keep=["shop"])} == {pa.string()}


def with_latin_1(path, rows, first_bad):
    texts = [f"{'é' * (row >= first_bad)}{row % 900}".encode("latin-1") for row in range(rows)]
    labels = np.arange(rows) % 2
    pq.write_table(pa.table({"word": pa.array(texts).view(pa.string()), "x": RNG.random(rows), "y": labels}), path)
    return path


@pytest.mark.parametrize("first_bad", [0, 15_000])
def test_a_level_that_is_not_utf8_is_refused_by_name(tmp_path, first_bad):
    path = with_latin_1(tmp_path / "t.parquet", 20_000, first_bad)
    with pytest.raises(DataError, match=r"t\.parquet, column 'word': b'\\xe9\d+' is not UTF-8"):
        streamlin.fit(path, model="lda")
    with open_source(path) as source:
        findings = inspect(source, FitOptions(), RunOptions())
    assert findings["columns"][0]["role"] == "unusable"
    assert re.search(r"column 'word'.*not UTF-8", findings["warnings"][0])


@pytest.mark.filterwarnings("ignore:Collinear")
def test_hashed_bytes_need_not_be_utf8_even_in_a_last_batch_of_few_rows(tmp_path):
    path = with_latin_1(tmp_path / "t.parquet", 65_536 + 5, 20_000)
    assert streamlin.fit(path, model="lda", features="word,x", hash="word", hash_bits=4).to_dict()["rows"] == 65_541
