"""words(text) against scikit-learn's tf-idf, in every script and every way of fitting."""

import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

import streamlin
from streamlin.design import hashing
from streamlin.encoding import bags
from streamlin.encoding.words import word_sets
from streamlin.learners.moments.merging import check_same_terms
from streamlin.learners.terms import sample
from streamlin.terms.vocabulary import Vocabulary
from tests.exports.runtimes import manual_functions
from tests.learners.online.data import assert_identical, shrink_buffers, written
from tests.learners.online.test_running import interrupted
from tests.terms.bags import events


def split(texts, ngrams=1):
    starts, codes, _, words = word_sets(pa.array(texts) if isinstance(texts, list) else texts, Vocabulary(ngrams))
    return [words.take(own).to_pylist() for own in np.split(codes, starts[1:-1])]


def messages(rows=300, words=60, seed=0):
    rng = np.random.default_rng(seed)
    drawn = [rng.zipf(1.3, rng.integers(4, 12)) % words for _ in range(rows)]
    labels = [bool((2 in own) ^ (rng.random() < 0.1)) for own in drawn]
    return pa.table({"text": [" ".join(f"W{word}," for word in own) for own in drawn], "y": labels})


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Don't e-mail ME_now: 2nd me!", ["don", "t", "e", "mail", "me", "now", "2nd"]),
        ("मुझे पैसे नहीं मिले।", ["मुझे", "पैसे", "नहीं", "मिले"]),
        ("أُريدُ استرداد، المال؟", ["أُريدُ", "استرداد", "المال"]),
        ("ΟΔΟΣ οδος Σ", ["οδος", "σ"]),
        ("Возврат ДЕНЕГ", ["возврат", "денег"]),
        ("Cafe\u0301 CAFÉ İstanbul Ⱥ", ["café", "istanbul", "ⱥ"]),
        (unicodedata.normalize("NFD", "환불 요청 Tiếng"), ["환불", "요청", "tiếng"]),
        ("re\u00adfund ❤\ufe0f ok\u00a0go\0on", ["refund", "ok", "go", "on"]),
        ("退款abc。", ["退", "款", "abc"]),
        ("x" * 1000, ["x" * 64]),
        ("", []),
    ],
)
def test_what_a_word_is(text, words):
    assert split([text]) == [words]


def test_random_text_is_cut_as_the_manual_says():
    rng = np.random.default_rng(0)
    letters = list("aB1 ,_Σσςé\u0301\u200d退かİȺ𝐀😀न\u093f\u093c\u1100\u1161")
    texts = ["".join(rng.choice(letters, rng.integers(12))) for _ in range(1500)]
    factor = {"ngrams": 3, "words": [], "weights": [], "other_weight": 1}
    expected = manual_functions()["weighted_words"]
    assert list(map(set, split(texts, 3))) == [set(dict(expected(factor, text))) for text in texts]


def test_slices_dictionaries_and_bytes_under_a_null_are_read_right():
    texts = pa.array(["skip", "a b", "hidden", "c"])
    masked = pa.Array.from_buffers(pa.string(), 4, [pa.py_buffer(bytes([0b1011])), *texts.buffers()[1:]])
    for array in (masked, masked.dictionary_encode(), masked.cast(pa.string_view())):
        assert split(array[1:]) == [["a", "b"], [], ["c"]]


def test_text_that_is_not_utf8_is_named():
    model = streamlin.fit(messages(), target="y", terms="words(text)", model="lda")
    with pytest.raises(streamlin.StreamlinError, match=r"'text'.*UTF-8"):
        model.predict(pa.table({"text": pa.array([b"ok", b"caf\xe9"]).view(pa.string())}))


@pytest.mark.parametrize("ngrams", [1, 2])
def test_the_fit_is_that_of_tf_idf(ngrams):
    data = messages()
    model = streamlin.fit(data, target="y", terms=f"words(text, ngrams={ngrams})", alpha=0.01, tol=1e-9)
    vectorizer = TfidfVectorizer(sublinear_tf=True, ngram_range=(1, ngrams))
    features = vectorizer.fit_transform(data["text"].to_pylist())
    oracle = LogisticRegression(C=1 / (0.01 * len(data)), tol=1e-10).fit(features, data["y"].to_numpy())
    assert model.feature_names_ == [f"text~{word}" for word in vectorizer.get_feature_names_out()]
    np.testing.assert_allclose(model.predict_proba(data), oracle.predict_proba(features), atol=1e-5)


@pytest.mark.parametrize("options", [{}, {"solver": "sgd"}, {"model": "lda"}, {"model": "perceptron"}], ids=str)
def test_every_method_learns_the_word_that_matters_and_saves_it(options, tmp_path):
    model = streamlin.fit(messages(1500), target="y", terms="words(text)", **options)
    model.save(tmp_path / "model")
    new = messages(seed=1)
    predicted = streamlin.load(tmp_path / "model").predict(new)
    assert np.array_equal(predicted, model.predict(new))
    assert np.mean(predicted == new["y"].to_numpy()) > 0.8
    assert "text~w2 " in model.summary()


def test_words_that_the_sample_missed_get_names_too(tmp_path, monkeypatch):
    data = messages(2000, words=400)
    pq.write_table(data, tmp_path / "data.parquet", row_group_size=250)
    monkeypatch.setattr(sample, "SAMPLE_ROWS", 100)
    options = {"target": "y", "terms": "words(text)", "alpha": 0.01, "solver": "lbfgs"}
    one, two = (streamlin.fit(tmp_path / "data.parquet", threads=threads, **options) for threads in (1, 2))
    words = TfidfVectorizer().fit(data["text"].to_pylist()).get_feature_names_out()
    assert one.feature_names_ == [f"text~{word}" for word in words]
    assert np.array_equal(one.coef_, two.coef_)


def test_sgd_reaches_the_optimum_of_the_lighter_penalty_that_it_reports():
    data = messages()
    model = streamlin.fit(data, target="y", terms="words(text)", solver="sgd")
    features = TfidfVectorizer(sublinear_tf=True).fit_transform(data["text"].to_pylist())
    words_a_text = features.nnz / len(data)
    assert model._fitted.report.alpha == pytest.approx(1 / (words_a_text * len(data)))
    oracle = LogisticRegression(C=words_a_text, tol=1e-10).fit(features, data["y"].to_numpy())
    np.testing.assert_allclose(model.predict_proba(data), oracle.predict_proba(features), atol=0.02)


@pytest.mark.parametrize("options", [{"solver": "sgd", "passes": 2}, {"solver": "lbfgs", "alpha": 0.01}], ids=str)
def test_a_resumed_fit_keeps_its_vocabulary_and_the_words_found_since(tmp_path, monkeypatch, options):
    shrink_buffers(monkeypatch)
    monkeypatch.setattr(sample, "SAMPLE_ROWS", 200)
    path, options = written(messages(6000, words=400), tmp_path, 500), options | {"terms": "words(text)"}
    whole = streamlin.fit(path, **options)
    assert len(whole.feature_names_) > len(whole._fitted.design.terms[0].vocabulary)
    run = {"checkpoint": tmp_path / "checkpoint", "checkpoint_every": 0}
    interrupted(path, options, run, 2)
    monkeypatch.delattr(sample, "count_words")
    resumed = streamlin.fit(path, **options, **run)
    assert resumed._fitted.report.resumed
    assert_identical(resumed, whole)


def test_a_vocabulary_is_looked_up_once_however_many_strata_find_new_words(tmp_path, monkeypatch):
    shrink_buffers(monkeypatch)
    monkeypatch.setattr(sample, "SAMPLE_ROWS", 200)
    asked, find = [], bags._positions_in
    monkeypatch.setattr(bags, "_positions_in", lambda group, levels: asked.append(levels) or find(group, levels))
    path = written(messages(6000, words=400), tmp_path, 500)
    model = streamlin.fit(path, terms="words(text)", solver="sgd", passes=1, threads=1)
    assert asked.count(model._fitted.design.terms[0].first_levels) == 1


@pytest.mark.parametrize("sample_rows", [20, 10_000], ids=["found while fitting", "foreseen"])
def test_a_product_with_too_many_cells_is_hashed_aloud(tmp_path, monkeypatch, sample_rows):
    monkeypatch.setattr(sample, "SAMPLE_ROWS", sample_rows)
    rng = np.random.default_rng(0)
    site, is_late = rng.integers(2, size=6000), rng.random(6000) < 0.5
    # Only the word and the site together tell the label. Rare words are in so few rows that a small sample has none.
    rare = {row: " ".join(f"w{row}x{word}" for word in range(600)) for row in range(0, 6000, 300)}
    texts = [f"{'late' if late else 'early'} {rare.get(row, '')}" for row, late in enumerate(is_late)]
    data = pa.table({"text": texts, "site": site.astype(str), "y": is_late ^ (site == 1)})
    with pytest.warns(streamlin.StreamlinWarning, match=r"Hashed 'words\(text\):site' into 2\^12") as caught:
        model = streamlin.fit(written(data, tmp_path, 1000), terms="words(text):site", solver="sgd", hash_bits=12)
    assert len(caught) == 1
    model.save(tmp_path / "model")
    assert streamlin.load(tmp_path / "model").evaluate(data)["accuracy"] > 0.99
    assert sum(name.startswith("hash[") for name in model.feature_names_) == 1 << 12


def test_a_matrix_method_names_the_commonest_words_and_hashes_the_rest_aloud(monkeypatch):
    monkeypatch.setattr(hashing, "MAX_MATRIX_WORDS", 3)
    with pytest.warns(streamlin.StreamlinWarning, match="names the 3 commonest words") as caught:
        model = streamlin.fit(messages(), target="y", terms="words(text)", model="lda", hash_bits=4)
    assert len(caught) == 1
    assert model.feature_names_ == ["text~w1", "text~w2", "text~w3", *(f"hash[{at}]" for at in range(16))]


@pytest.mark.filterwarnings("ignore::streamlin.StreamlinWarning")
def test_a_trainer_and_a_stream_learn_a_word_that_comes_late(tmp_path):
    late = pa.table({"text": ["w1 outage", "w1"] * 1000, "y": [True, False] * 1000})
    batches = [*messages(10_000).to_batches(4000), *late.to_batches()]
    trainer = streamlin.Trainer(target="y", terms="words(text)")
    for batch in batches:
        trainer.partial_fit(batch).save(tmp_path / "trainer")
        trainer = streamlin.Trainer.load(tmp_path / "trainer")
    for model in (trainer.model(), streamlin.fit(iter(batches), target="y", terms="words(text)", solver="sgd")):
        with_word, without = model.predict_proba(late[:2])[:, 1]
        assert with_word > 3 * without


def test_shards_with_their_own_vocabularies_are_not_merged():
    first, second = (
        streamlin.Trainer(model="lda", target="y", terms="words(text)").partial_fit(messages(300, seed=seed))
        for seed in (0, 1)
    )
    designs = [trainer.model()._fitted.design for trainer in (first, second)]
    with pytest.raises(streamlin.UsageError, match="weighs words by its own rows"):
        check_same_terms(designs, first.model()._fitted.options, "models")


def test_many_classes_name_fewer_words():
    rows = range(10_100)
    data = pa.table({"text": [f"c{row % 80} w{row}" for row in rows], "y": [row % 80 for row in rows]})
    with pytest.warns(streamlin.StreamlinWarning, match=r"names the 10,000 commonest words.*2\^12"):
        model = streamlin.fit(data, target="y", terms="words(text)", model="perceptron", passes=1)
    assert model.evaluate(data)["accuracy"] > 0.9


def test_auto_takes_free_text_and_a_plain_fit_names_the_term():
    data = messages().append_column("x", pa.array(np.random.default_rng(0).normal(size=300)))
    assert "text~w2" in streamlin.fit(data, target="y", terms="auto").feature_names_
    with pytest.warns(streamlin.StreamlinWarning, match=r"--terms 'words\(text\)'"):
        streamlin.fit(data, target="y")


@pytest.mark.parametrize(
    ("terms", "message"),
    [("words(x)", "needs text"), ("words(tags)", "need no term"), ("words(text, ngrams=9)", "from 1 to 3")],
)
def test_a_mistake_is_named(terms, message):
    with pytest.raises(streamlin.StreamlinError, match=message):
        streamlin.fit(events(50), target="y", terms=terms)
