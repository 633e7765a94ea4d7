"""The page that draws a model's terms, and the display in notebooks."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from matplotlib.figure import Figure

import streamlin
from streamlin import UsageError
from streamlin.model.means import means_of
from streamlin.reporting import charts
from streamlin.reporting.axes import axis_of
from streamlin.reporting.profiles import profile_of
from streamlin.reporting.scales import scale_of
from streamlin.reporting.term_charts import TermChart
from streamlin.terms.primitives import Column, Hats
from tests.reporting.building import EVERY_KIND, shop
from tests.reporting.pages import Page

GOLDEN = Path(__file__).parents[1] / "golden" / "format-1"


def drawn(model, name):
    fitted = model._fitted
    term = next(term for term in fitted.layout.terms if term.name == name)
    figure = Figure()
    TermChart(fitted, profile_of(fitted, means_of(fitted), term, term.lookups[0]), "score", 0.0).draw(figure)
    return figure.axes


def test_a_curve_and_its_band_are_those_of_least_squares():
    rng = np.random.default_rng(0)
    x, knots = rng.uniform(0, 10, 400), [0, 2, 5, 7, 10]
    y = np.sin(x) + rng.normal(size=400)
    name = "curve(x, 0, 2, 5, 7, 10)"
    model = streamlin.fit({"x": x, "y": y}, model="linear", terms=name, alpha=0)
    hats = np.column_stack([np.interp(x, knots, each) for each in np.eye(5)])
    heights, squares, *_ = np.linalg.lstsq(hats, y)
    centring = np.eye(5) - hats.mean(axis=0)
    errors = np.sqrt(np.diag(centring @ np.linalg.inv(hats.T @ hats) @ centring.T) * squares / 395)
    axes, strip = drawn(model, model.to_dict()["terms"][0]["name"])
    np.testing.assert_allclose(axes.lines[0].get_xydata().T, [np.divide(knots, 10), centring @ heights], atol=1e-9)
    outline = axes.collections[0].get_paths()[0].vertices
    tops = [outline[np.isclose(outline[:, 0], knot / 10), 1].max() for knot in knots]
    np.testing.assert_allclose(tops, centring @ heights + 1.959964 * errors, atol=1e-6)
    densities, edges, _ = strip.patches[0].get_data()
    np.testing.assert_allclose(densities * np.diff(edges), hats.mean(axis=0))


def test_levels_and_cells_stand_beside_their_own_names():
    rng = np.random.default_rng(0)
    x, kind = rng.uniform(0, 1, 2000), rng.choice(["rises", "flat", "falls"], 2000, p=[0.2, 0.5, 0.3])
    slopes = np.select([kind == "rises", kind == "falls"], [1.0, -1.0])
    data = {"x": x, "kind": kind, "y": slopes * x + rng.normal(0, 0.01, 2000)}
    axes, _ = drawn(streamlin.fit(data, features="kind", model="linear", alpha=0), "kind")
    names = [label.get_text() for label in axes.get_yticklabels()]
    assert names == ["rises", "flat", "falls"]
    means = [data["y"][kind == name].mean() - data["y"].mean() for name in names]
    np.testing.assert_allclose(axes.lines[0].get_xdata(), means)
    model = streamlin.fit(data, model="linear", terms="kind:curve(x)")
    axes, _ = drawn(model, "kind:curve(x)")
    rises = dict(
        zip(
            (label.get_text() for label in axes.get_yticklabels()),
            np.diff(axes.images[0].get_array()).sum(axis=1),
            strict=True,
        )
    )
    assert axes.get_xlabel() == "x"
    assert [rises["rises"] - rises["flat"], rises["falls"] - rises["flat"]] == pytest.approx([1, -1], abs=0.05)


@pytest.mark.parametrize(
    "knots", [[18, 25, 31, 40, 55, 90], [0, 1, 3, 20, 150, 2000, 99999], [-1e9, -3, -1e-4, 2e-4], [1e15, 1e15 + 2]]
)
def test_ticks_name_the_values_at_their_places(knots):
    scale = scale_of(axis_of(Hats(Column("x", "number"), tuple(map(float, knots))), {}))
    places, labels = scale.ticks(64)
    values = [float(label.replace(",", "")) for label in labels]
    assert len(set(labels)) == len(labels) >= 2
    np.testing.assert_allclose(np.interp(places, scale.places, knots), values, rtol=1e-6, atol=1e-9)


@pytest.mark.filterwarnings("ignore::streamlin.StreamlinWarning")
@pytest.mark.parametrize(("target", "model"), [("spend", "linear"), ("tier", "lda")])
def test_every_kind_of_term_is_drawn(target, model, tmp_path, monkeypatch):
    # Laying the charts out is most of their cost, and other tests do that.
    monkeypatch.setattr(charts, "figure_svg", lambda draw, size: draw(Figure(size)) or b"<svg/>")
    features = "age,gain,visits,region,plan,when"
    model = streamlin.fit(shop(), target=target, features=features, terms=EVERY_KIND, model=model)
    model.report(tmp_path / "m.html")
    page = Page(tmp_path / "m.html")
    names = [term["name"] for term in sorted(model.to_dict()["terms"], key=lambda term: -term["importance"])]
    assert [title for title in page.titles if title in names] == [n for n in names if n not in ("visits", "when")]
    assert "month of when" in page.titles
    missing = shop()["age"].null_count / len(shop())
    assert any(f"Missing in {missing:.0%} of the rows" in text for text in page.texts)
    model.report(tmp_path / "m.html", top=1)
    assert [title for title in Page(tmp_path / "m.html").titles if title in names] == names[:1]
    with pytest.raises(UsageError, match="top must be"):
        model.report(tmp_path / "m.html", top=0)


@pytest.mark.parametrize("path", sorted(GOLDEN.glob("*.model")), ids=lambda path: path.stem)
def test_a_file_of_the_first_release_has_its_terms(path, tmp_path, monkeypatch):
    monkeypatch.setattr(charts, "figure_svg", lambda draw, size: draw(Figure(size)) or b"<svg/>")
    model = streamlin.load(path)
    terms = model.to_dict()["terms"]
    assert max(term["importance"] for term in terms) > 0
    model.report(tmp_path / "m.html")
    assert {term["name"] + " *" * term["shares_buckets"] for term in terms} <= set(Page(tmp_path / "m.html").texts)


@pytest.fixture(scope="module")
def marked_up():
    rng = np.random.default_rng(0)
    level = rng.choice(["<script>", r"$\frac$ 5", "_low"], 300)
    data = pa.table({"$a$": rng.normal(size=300), "<i>": level, "y": rng.choice(["<u>", "$x^$"], 300)})
    return streamlin.fit(data, model="lda", terms="curve(`$a$`):`<i>`", holdout=0.2)


@pytest.mark.filterwarnings("error::UserWarning")
def test_users_text_stays_text_in_the_charts(marked_up, tmp_path):
    marked_up.report(tmp_path / "m.html")
    page = Page(tmp_path / "m.html")
    assert not {"script", "i", "u"} & page.tags
    assert {"$a$", "<i>", "<script>", r"$\frac$ 5", "_low"} <= page.drawn
    assert "held-out AUC" in page.texts


def test_a_notebook_shows_the_terms_without_matplotlib(marked_up, tmp_path):
    marked_up.save(tmp_path / "m.streamlin")
    code = "import sys; sys.modules['matplotlib'] = None; import streamlin\n"
    code += "print(ascii(streamlin.load(sys.argv[1])._repr_html_()))"
    shown = subprocess.run([sys.executable, "-c", code, tmp_path / "m.streamlin"], capture_output=True, check=True)
    (tmp_path / "m.html").write_bytes(shown.stdout)
    page = Page(tmp_path / "m.html")
    assert not {"script", "style", "i", "u"} & page.tags
    assert {term["name"] for term in marked_up.to_dict()["terms"]} | {"AUC"} <= set(page.texts)
