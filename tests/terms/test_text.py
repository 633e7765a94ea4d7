"""The text of --terms: what is refused and where, and that printed terms parse back."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamlin import DataError, UsageError
from streamlin.limits import MAX_TERMS_TEXT
from streamlin.terms.building import written_terms
from streamlin.terms.primitives import Column
from streamlin.terms.syntax import literal_text, quoted_name
from tests.encoding.fitting import fit
from tests.terms.rows import frame_of

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)


def terms(text):
    kinds = {"g": "category", "t": "time"}
    return written_terms(text, lambda name, wanted: Column(name, wanted or kinds.get(name, "number")))


names = (st.sampled_from(["x", "auto", "a.b", "net income", "1e3", "log"]) | st.text(max_size=4)).map(
    lambda name: quoted_name(name if name not in ("g", "t") else "x")
)
numbers = st.floats(-1e100, 1e100).map(literal_text)
signs = st.sampled_from(["+", "-", "*", "/", "**"])
expressions = st.recursive(
    names | st.just("days(t)"),
    lambda inner: (
        st.builds("({}) {} ({})".format, inner, signs, inner | numbers)
        | st.builds("({}) {} {}".format, numbers, signs, inner)
        | st.builds("{}({})".format, st.sampled_from(["log", "log1p", "sqrt", "abs", "-"]), inner)
        | st.builds("clip({}, -1.5, 2)".format, inner)
    ),
    max_leaves=5,
)
levels = st.text(max_size=4).map(literal_text)
factors = st.one_of(
    expressions,
    st.builds("curve({}{})".format, expressions, st.sampled_from(["", ", knots=5", ", -1, 1e-7, 2e30"])),
    st.builds("bins({}{})".format, expressions, st.sampled_from(["", ", n=3", ", -0.5, 7"])),
    st.builds("category(g, reference={}, min_rows=5)".format, levels),
    st.builds("category(g, {}, {})".format, levels, levels),
    st.sampled_from(["g", "month(t)", "date(t)"]),
)
PIECES = [*"xgt()`'\",:=+-*/ 01", "**", "1e400", "auto", "curve(", "bins(", "category(", "clip(", "log(", "n=", "days("]


@seeded
@given(st.lists(factors, min_size=1, max_size=2, unique_by=lambda text: terms(text)[0]).map(":".join))
def test_a_printed_term_parses_back_to_itself(text):
    (term,) = terms(text)
    assert terms(term.text) == [term]


@settings(seeded, max_examples=400)
@given(st.text() | st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_any_text_gives_terms_or_points_at_a_place(text):
    try:
        found = terms(text)
    except UsageError as error:
        place = re.match(r"--terms, at character (\d+): ", str(error))
        assert 1 <= int(place[1]) <= len(text) + 1
        assert all(line.isprintable() for line in str(error).split("\n"))
    else:
        assert [terms(term.text) for term in found] == [[term] for term in found]


@pytest.mark.parametrize(
    ("text", "culprit", "problem"),
    [
        ("log(income), curv(age)", "curv", "Did you mean curve"),
        ("log(incom)", "incom", "Did you mean 'income'"),
        ("x ^ 2", "^", r"x \*\* 2"),
        ("x * g", "g", "holds levels"),
        ("bins(age, 50, 30)", "30", "larger than"),
        ("curve(x, knots=5000)", "5000", "from 2 to 1,000"),
        ("x:g:h:age:income", "income", "at most 4 factors"),
    ],
)
def test_a_bad_term_is_pointed_at(text, culprit, problem):
    with pytest.raises((UsageError, DataError), match=problem) as caught:
        fit("lda", frame_of(), terms=text)
    *_, shown, pointer = str(caught.value).splitlines()
    assert shown[pointer.index("^") :].startswith(culprit)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("x" * (MAX_TERMS_TEXT + 1), "characters"),
        ("(" * 5000 + "x" + ")" * 5000, "within each other"),
        ("x" + "+x" * 5000, "within each other"),
        (",".join(f"x{index}" for index in range(5001)), "more than 5,000 terms"),
        (",".join(f"curve(x{index}, knots=1000)" for index in range(201)), "more than 200,000 features"),
    ],
    ids=["length", "brackets", "chain", "terms", "features"],
)
def test_the_text_is_limited(text, problem):
    with pytest.raises(UsageError, match=problem):
        terms(text)


def test_a_term_among_the_features_is_sent_to_terms():
    with pytest.raises(DataError, match="use --terms"):
        fit("lda", frame_of(), features="log(x)")
