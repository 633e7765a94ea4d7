"""`--terms auto` on seeded tables whose truth is known."""

import re

import numpy as np
import pyarrow as pa
import pytest
from scipy.stats import multivariate_normal, norm

import streamlin
from streamlin.learners.terms.auto.backfitting import AdditiveModel, Effect
from streamlin.learners.terms.auto.bases import Axis, GridBasis
from streamlin.learners.terms.auto.response import Numbers
from streamlin.reporting.terms_option import text_of
from streamlin.reporting.text import show_text
from streamlin.terms import Curve, Product


def features(rows: int, seed: int = 0) -> dict[str, np.ndarray]:
    random = np.random.default_rng(seed)
    numbers = dict(zip("abcd", random.normal(size=(4, rows)), strict=True))
    return numbers | {"g": random.choice(list("pqr"), rows), "h": random.choice(list("stuv"), rows)}


def curve_and_pair(x: dict[str, np.ndarray]) -> np.ndarray:
    return 2 * np.sin(2 * x["a"]) + x["b"] + 1.5 * x["c"] * (1.0 * (x["g"] == "p") - (x["g"] == "q"))


def table(law, rows: int = 3000, seed: int = 0, target: str = "binary", **more) -> pa.Table:
    x, random = features(rows, seed) | more, np.random.default_rng(seed + 100)
    scores = law(x)
    if target == "number":
        y = scores + random.normal(size=rows)
    elif target == "binary":
        y = scores > random.logistic(size=rows)
    else:
        y = (np.array([scores, -scores, x["b"]]) + random.gumbel(size=(3, rows))).argmax(axis=0)
    return pa.table(x | {"y": y})


def fit(data, terms: str = "auto", **options) -> streamlin.Model:
    return streamlin.fit(data, target="y", terms=terms, **options)


def found(model: streamlin.Model) -> set[str]:
    """Name each curve by its column, and each product by its columns in order."""
    terms = [term for term in model._fitted.design.terms if isinstance(term, Curve | Product)]
    return {":".join(sorted(column.name for column in term.columns)) for term in terms}


def test_a_known_curve_and_pair_are_recovered():
    model, x = fit(table(curve_and_pair, 6000)), features(2000, seed=1)
    assert found(model) == {"a", "c:g"}
    assert np.abs(model.decision_function(pa.table(x)) - curve_and_pair(x)).mean() < 0.25


@pytest.mark.parametrize(
    ("target", "options"),
    [
        ("many", {}),
        ("many", {"model": "lda"}),
        ("number", {"model": "linear"}),
        ("binary", {"model": "least-squares"}),
        ("binary", {"solver": "sgd"}),
        ("binary", {"model": "perceptron"}),
    ],
)
def test_every_method_finds_them(target, options):
    # Seed 0 has a third term by chance, which an F-test of the numeric target confirms at p = 0.0003.
    assert found(fit(table(curve_and_pair, seed=1, target=target), **options)) == {"a", "c:g"}


@pytest.mark.parametrize(
    ("law", "expected"),
    [
        (lambda x: 2 * np.tanh(2 * x["a"]) * np.tanh(2 * x["b"]), {"a:b"}),
        (lambda x: 2.0 * ((x["g"] == "p") ^ (x["h"] < "u")), {"g:h"}),
        (lambda x: 2.0 * (x["g"] == "p") * (x["h"] == "s") * x["a"], {"a:g:h"}),
    ],
)
def test_surfaces_cells_and_triples(law, expected):
    assert found(fit(table(law, target="number"), model="linear")) >= expected


def test_calendar_parts_and_flags_are_sides_of_pairs():
    random = np.random.default_rng(0)
    days, flag = random.integers(0, 700, 3000), random.integers(0, 2, 3000)
    data = table(lambda x: 3 * flag * ((days + 3) % 7 >= 5), t=days.astype("datetime64[D]"), flag=flag)
    assert "weekday(t):flag" in text_of(fit(data)._fitted.design.terms)


@pytest.mark.parametrize("law", [lambda x: x["a"] - x["b"] / 2 + (x["g"] == "p"), lambda x: 0 * x["a"]])
@pytest.mark.parametrize("rows", [300, 3000])
def test_no_harm_where_the_truth_is_linear_or_noise(law, rows):
    train, test = table(law, rows), table(law, 10_000, seed=1)
    model = fit(train)
    assert not any(":" in name for name in found(model))
    assert model.evaluate(test)["log_loss"] <= 1.01 * streamlin.fit(train, target="y").evaluate(test)["log_loss"]


def test_noise_that_varies_is_no_evidence():
    x = features(3000)
    y = x["b"] + np.exp(x["a"] + x["c"]) * np.random.default_rng(1).normal(size=3000)
    assert found(fit(pa.table(x | {"y": y}), model="linear")) == set()


def test_copies_survey_weights_and_groups_are_no_evidence():
    data = table(lambda x: x["a"], 1500)
    random = np.random.default_rng(1)
    assert found(fit(data.take(random.integers(0, 1500, 20_000)))) == set()
    assert found(fit(data.append_column("w", pa.array(random.integers(1000, 9000, 1500))), weight="w")) == set()
    people = np.repeat(np.arange(150), 20)
    visits = data.take(people).append_column("person", pa.array(people))
    assert found(fit(visits, group="person", model="lda")) == set()


def test_weights_that_count_rows_are_evidence():
    cells = [(g, h, y, 600 if y == (g == h) else 400) for g in "pq" for h in "pq" for y in (False, True)]
    counts = pa.table(dict(zip("ghyw", zip(*cells, strict=True), strict=True)))
    assert found(fit(counts, weight="w")) == {"g:h"}
    assert found(fit(counts.take(np.repeat(np.arange(8), counts["w"])).drop("w"))) == {"g:h"}


def test_what_an_offset_explains_is_not_chosen_again():
    known = 2 * np.sin(2 * features(3000)["a"])
    assert found(fit(table(curve_and_pair, known=known), offset="known")) == {"c:g"}


def test_a_curve_that_a_strong_pair_hides_is_found_after_it():
    data = table(lambda x: 50 * x["b"] * x["c"] + np.sin(2 * x["a"]), 1500, target="number")
    assert found(fit(data, model="linear")) == {"a", "b:c"}


def test_a_slight_bend_gets_a_curve_where_many_other_numbers_have_one():
    def curved(bent: int) -> int:
        random = np.random.default_rng(0)
        x = random.normal(size=(24, 1000))
        y = np.abs(x[:bent]).sum(axis=0) + 0.08 * x[12:].clip(0).sum(axis=0) + random.normal(size=1000)
        terms = found(fit(pa.table({f"x{i}": each for i, each in enumerate(x)} | {"y": y}), model="linear"))
        return len(terms & {f"x{i}" for i in range(12, 24)})

    assert curved(bent=0) <= 1
    assert curved(bent=12) >= 6


def test_written_terms_stay():
    model = fit(table(curve_and_pair), "auto, bins(a, n=20), c:g")
    assert text_of(model._fitted.design.terms) == "bins(a, n=20), c:g"
    assert "a" not in found(fit(table(curve_and_pair), "auto, a"))


def test_the_chosen_text_gives_the_same_model_as_do_more_threads():
    data = table(curve_and_pair)
    model = fit(data, threads=1)
    assert np.array_equal(fit(data, threads=3).coef_, model.coef_)
    assert np.allclose(fit(data, text_of(model._fitted.design.terms)).coef_, model.coef_)


def test_the_chosen_text_gives_the_same_knots_where_the_search_used_fewer_rows():
    data = table(curve_and_pair, 2000)
    data = pa.concat_tables([data, data.slice(0, 700)])  # the search leaves out the copies
    terms = fit(data, model="lda")._fitted.design.terms
    assert fit(data, text_of(terms), model="lda")._fitted.design.terms == terms


def test_the_summary_gives_all_that_a_second_fit_needs():
    model = fit(table(lambda x: x["a"] + x["b"], 500), "auto, b", features="a")
    chosen = show_text(model._fitted).partition("Chosen terms:\n")[2].partition("\n\n")[0]
    assert "--terms b\n" in chosen
    assert "--alpha per-term" in chosen


@pytest.mark.parametrize(
    ("law", "expected"),
    [
        (lambda x: 3 * x["a"] + np.sqrt(x["a"]), r"a, curve\(a, knots=\d+\)"),
        (lambda x: 3 * np.tanh(x["a"]), r"curve\(a, knots=\d+\)"),
        (lambda x: x["a"] * x["b"], "a:b"),
    ],
)
def test_a_numeric_target_is_followed_beyond_the_training_range(law, expected):
    def long_tailed(rows: int, seed: int) -> pa.Table:
        a, b = np.random.default_rng(seed).lognormal(sigma=1.5, size=(2, rows))
        return table(law, rows, seed, "number", a=a, b=b).select(["a", "b", "y"])

    model = fit(long_tailed(2000, 0), model="linear")
    assert re.fullmatch(expected, text_of(model._fitted.design.terms))
    assert model.evaluate(long_tailed(20_000, 1))["rmse"] < 1.2  # the noise has 1


def test_a_stream_and_a_trainer_choose_from_their_first_rows():
    batches = table(curve_and_pair, 12_000).to_batches(4000)
    trainer = streamlin.Trainer(model="lda", target="y", terms="auto")
    for batch in batches:
        trainer.partial_fit(batch)
    assert found(trainer.model()) == found(fit(iter(batches), model="lda")) == {"a", "c:g"}


@pytest.mark.filterwarnings("ignore::streamlin.StreamlinWarning")
@pytest.mark.parametrize("rows", [4, 30, 2000])
def test_awkward_columns(rows):
    random = np.random.default_rng(0)
    awkward = {
        "constant": np.full(rows, 0.1),
        "null": pa.nulls(rows, pa.float64()),
        "gaps": np.where(random.random(rows) < 0.5, np.nan, random.normal(size=rows)),
        "huge": 1e100 * random.standard_cauchy(rows),
        "id": np.arange(rows).astype(str),
        "many": random.integers(0, 500, rows).astype(str),
        "hashed": random.choice(list("xyz"), rows),
        "vector": random.normal(size=(rows, 2)).tolist(),
    }
    model = fit(table(curve_and_pair, rows, **awkward), hash="hashed", hash_bits=6)
    assert np.isfinite(model.coef_).all()
    assert found(model) == {"a", "c:g"} if rows > 30 else found(model) <= {"a", "c:g"}


def test_the_memory_budget_limits_the_features():
    random = np.random.default_rng(0)
    first, second, effects = *random.integers(0, 30, (2, 20_000)), random.normal(size=(30, 30))
    data = pa.table({"g": first.astype(str), "h": second.astype(str), "y": effects[first, second] > 0})
    assert found(fit(data, model="lda")) == {"g:h"}
    assert found(fit(data, model="lda", memory="290MB")) == set()
    assert found(fit(data, memory="290MB")) == set()


def test_the_evidence_for_a_term_is_its_gain_in_marginal_likelihood():
    random = np.random.default_rng(0)
    levels, lefts = random.integers(0, 3, (2, 200), np.int32)
    fractions, root = random.random(200), random.normal(size=(4, 4))
    hats = np.eye(4)[lefts] * (1 - fractions[:, None]) + np.eye(4)[lefts + 1] * fractions[:, None]
    design = (np.eye(3)[levels][:, :, None] * (hats @ root)[:, None]).reshape(200, -1)
    y = design @ random.normal(scale=0.3, size=12) + random.normal(size=200)

    def gain(variance: float) -> float:
        covariance = np.eye(200) + variance * design @ design.T
        return multivariate_normal.logpdf(y, cov=covariance) - norm.logpdf(y).sum()

    model, basis = (
        AdditiveModel.null(Numbers(y, np.ones(200)), []),
        GridBasis(levels, 3, [Axis(lefts, fractions, root)]),
    )
    proposal = model.propose(Effect(basis))
    assert proposal.evidence == pytest.approx(gain(proposal.variance))
    assert proposal.evidence > max(gain(2 * proposal.variance), gain(proposal.variance / 2))
