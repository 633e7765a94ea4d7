"""Words, tags and maps are exported exactly, or refused by name."""

from functools import cache

import pyarrow as pa
import pytest

import streamlin
from streamlin.design import hashing
from tests.exports.models import Runtime
from tests.exports.runtimes import run_json
from tests.terms.bags import events

pytestmark = pytest.mark.filterwarnings("ignore::streamlin.StreamlinWarning")

ODD_TEXTS = ["Cafe\u0301 οδοσ re\u00adfund İ", "退款card。 ❤\ufe0f नहीं", "", "a" * 99 + " my_card MY card"]


@cache
def fitted(terms, features):
    return streamlin.fit(events(), target="y", features=features, terms=terms, alpha=0.01)


def new_rows():
    rows = events(80, seed=1, rare=5)
    return rows.set_column(0, "text", pa.array([*ODD_TEXTS, *rows["text"][len(ODD_TEXTS) :].to_pylist()]))


@pytest.mark.parametrize(
    ("terms", "features", "able"),
    [
        ("tags:site, x:counts, ids:curve(x, knots=3)", "tags,ids,counts", ("json", "duckdb", "postgres")),
        ("words(text, ngrams=2), words(text):site", "site", ("json", "duckdb")),
        ("tags:ids", "site", ("json",)),
    ],
    ids=["tags and maps", "words", "two lists"],
)
def test_a_bag_is_exported_or_refused_by_name(runtime, terms, features, able):
    model = fitted(terms, features)
    if runtime.name in able:
        runtime.assert_matches_predict(model, new_rows())
    else:
        with pytest.raises(streamlin.UsageError, match=r"cannot express .*'(tags|words)"):
            runtime.export(model)


def test_hashed_bags_are_exported_as_json_only(monkeypatch):
    monkeypatch.setattr(hashing, "MAX_WORDS", 5)
    terms = "words(text), words(text):site, tags:curve(x, knots=3)"
    model = streamlin.fit(events(), target="y", terms=terms, hash="tags,counts,site", hash_bits=6, alpha=0.01)
    Runtime("json", run_json).assert_matches_predict(model, new_rows())
    with pytest.raises(streamlin.UsageError, match=r"hashed words.*'words\(text\)'"):
        model.export("sql")
