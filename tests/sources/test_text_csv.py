import csv
import io
from datetime import UTC, date, datetime

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamlin.errors import DataError, LimitError
from streamlin.limits import MAX_COLUMNS
from streamlin.sources.base import INDEX_KEY
from tests.sources.test_text_support import batches, opened, seeded, small_blocks, values

CLEAN = "n,x,city,y\n" + "1,1.5,Oslo,no\n2,-20.25,New York,yes\n3,,Zürich,no\n" * 30
TABLE = {
    "n": [1, 2, 3] * 30,
    "x": [1.5, -20.25, None] * 30,
    "city": ["Oslo", "New York", "Zürich"] * 30,
    "y": ["no", "yes", "no"] * 30,
}
HEADER, BODY = CLEAN.split("\n", 1)
QUOTED = '"' + CLEAN.replace(",", '","').replace("\n", '"\n"')[:-1]
SAVED = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "bom": "\ufeff" + QUOTED,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN[:-1],
    "spaces": CLEAN.replace(",", " , ").replace("\n", " \n"),
    "spaces around quotes": QUOTED.replace(",", " , "),
    "blank rows": "\n \n" + CLEAN.replace("yes\n", "yes\n\n  \n"),
    "bare separators": ",,,\n" + CLEAN.replace("yes\n", "yes\n,,,\n") + ',\n"","","",""\n',
    "bare separators, cr": CLEAN.replace("yes\n", "yes\n,,,\n").replace("\n", "\r"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator in the header": HEADER + ",\n" + BODY,
    "trailing separator in the rows": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "trailing separator in some rows": CLEAN.replace("no\n", "no,,\n"),
    "signs": CLEAN.replace("\n1,", "\n+1,").replace("-", "−"),
    **{f"missing as {na}": CLEAN.replace(",,", f", {na} ,") for na in ("NA", "NaN", "null", "#N/A", "?")},
}


@pytest.mark.parametrize("block_bytes", [61, 1 << 20])
@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_a_file_as_saved_reads_like_the_clean_one(text, block_bytes):
    with small_blocks(block_bytes):
        source = opened(text)
        assert source.schema.types == [pa.int64(), pa.float64(), pa.string(), pa.string()]
        assert values(source) == TABLE
        assert values(source, ["city"]) == {"city": TABLE["city"]}


@pytest.mark.parametrize(
    ("text", "message", "options"),
    [
        ("Sales\n\n" + CLEAN, "--skip-rows 2", {"skip_rows": 2}),
        ("Sales,,,\n,,,\n" + CLEAN, "title.*--skip-rows 2", {"skip_rows": 2}),
        ("sep=,\r\n" + CLEAN, "--skip-rows 1", {"skip_rows": 1}),
        (CLEAN.encode("cp1252"), "line 4.*--encoding", {"encoding": "cp1252"}),
        (CLEAN.encode("utf-16"), "--encoding", {"encoding": "utf-16"}),
        (CLEAN.replace("ü", "u").encode("utf-16-le"), "--encoding", None),
        (CLEAN.replace(",,", ",absent,"), "'x', row 3.*--na 'absent'", {"na": ("absent",)}),
        (QUOTED.replace(".", ","), "'x', row 1.*--decimal", {"decimal": ","}),
        (HEADER + "\nkg,m,,\n" + BODY, "line 2.*units.*--skip-rows", None),
        (HEADER + "\n-,-,-,-\n" + BODY, "line 2.*units.*--skip-rows", None),
        (HEADER + "\n,m,,\n" + BODY, "row 1.*units.*--skip-rows", None),
        (CLEAN + "4,1.0\n" + BODY, "line 92: 2 cells where the table has 4", None),
        (CLEAN + "4,1,5,Oslo,no\n", "line 92: 5 cells where the table has 4", None),
        (CLEAN + '4,1,Oslo,"no\n' + BODY, "line 92: an unclosed quote", None),
        (CLEAN + '4,1,Oslo,"no\n' + BODY + '4,1,Oslo,"no"\n', "line 92: an unclosed quote", None),
        (CLEAN.replace("city", "x"), "more than one column named 'x'", None),
        (" \n\n", "empty", None),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 50 else "",
)
@pytest.mark.parametrize("block_bytes", [61, 1 << 20])
def test_a_message_names_the_cause_and_its_option_helps(text, message, options, block_bytes):
    with small_blocks(block_bytes):
        with pytest.raises(DataError, match=rf"data\.txt.*{message}"):
            values(opened(text))
        if options:
            assert values(opened(text, **options)) == TABLE


def column(cells, **options):
    return opened("v;k\n" + "".join(f"{cell};1\n" for cell in cells), **options)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["007", "12", "NA"], ["007", "12", None]),
        (["05", *range(100)], [5, *range(100)]),
        (["a", "?", "None", "", "NULL"], ["a", "?", "None", None, None]),
        (["TRUE", "false", "tRuE", "?"], [True, False, True, None]),
        (["true", "false", "maybe"], ["true", "false", "maybe"]),
        (["1e5", "ab", "ff"], ["1e5", "ab", "ff"]),
        (["1", "-inf", "1E-2"], [1.0, float("-inf"), 0.01]),
        ([2**63 - 1], [2**63 - 1]),
        (['5" nail', '"Big" Joe', '"a;\n""b"""'], ['5" nail', "Big Joe", 'a;\n"b"']),
        (["2024-01-31", "2024/02/01", ""], [date(2024, 1, 31), date(2024, 2, 1), None]),
        (
            ["2024-01-31", "2024-01-31T17:30:00.123456789"],
            [datetime(2024, 1, 31), datetime(2024, 1, 31, 17, 30, 0, 123456)],
        ),
        (
            ["2024-01-31T17:00Z", "2024-01-31 18:00:00+01:00", "2024-01-31 17:00:00 UTC"],
            [datetime(2024, 1, 31, 17, tzinfo=UTC)] * 3,
        ),
        (["", "NA"], [None, None]),
    ],
)
def test_cells_get_their_types(cells, expected):
    found = values(column(cells))["v"]
    assert found == expected
    assert list(map(type, found)) == list(map(type, expected))


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1,234", "12,345"], "--decimal"),
        (["1.234,5", "7"], "--decimal"),
        (["1 234", "7"], "--decimal"),
        (["$12", "$7.50"], "not a plain number"),
        (["12%", "7%"], "not a plain number"),
        (["01/02/2024", "13/02/2024"], "ISO 8601"),
        (["5 Jan 2024", "Jan 6, 2024"], "ISO 8601"),
        (["2024-01-31", "2024-02-30"], "row 2"),
        (["2024-01-31 10:00Z", "2024-01-31 10:00Z", "2024-01-31 10:00"], "row 3"),
        (["unknown"] * 20 + [1.5, 2.5, 3.5], "--na 'unknown'"),
    ],
)
def test_numbers_and_dates_never_quietly_become_categories(cells, message):
    source = column(cells)
    with pytest.raises(DataError, match=f"{message}.*--categorical"):
        values(source)
    assert values(source, ["k"]) == {"k": [1] * len(cells)}
    assert values(source.with_kinds({"v": "level"}))["v"] == list(map(str, cells))


def test_a_named_decimal_mark_settles_thousands():
    assert values(column(["1.234,5", "1.234", "1 000"], decimal=","))["v"] == [1234.5, 1234, 1000]
    assert values(column(["1,234.5", "1,234", "1'000"], decimal="."))["v"] == [1234.5, 1234, 1000]
    with pytest.raises(DataError, match=r"row 2: '1\.5'"):
        values(column(["1,5", "1.5"], decimal=","))


def test_a_numeric_na_matches_by_value():
    assert values(column([1, -999, " -999", "-999.0"], na=("-999",)))["v"] == [1, None, None, None]


def test_integers_widen_late_and_stay_wide():
    cells = [*range(300), 1.5, *range(300)]
    with small_blocks():
        source = column(cells)
        types = [str(batch.schema.types[0]) for batch in batches(source)]
        assert source.schema.types[0] == pa.int64()
        assert types == sorted(types, reverse=True)
        assert values(source)["v"] == cells


@pytest.mark.parametrize("late", [1.5, 7, "Oslo", True, date(2024, 1, 31)])
def test_a_column_that_begins_empty_is_read_rightly(late):
    with small_blocks():
        assert values(column([""] * 500 + [late]))["v"] == [None] * 500 + [late]


@pytest.mark.parametrize(
    ("cells", "row"), [([*range(400), "oops"], 401), ([*range(400), "0x1F"], 401), (["true"] * 400 + ["x"], 401)]
)
def test_a_late_stray_names_its_row(cells, row):
    with small_blocks(), pytest.raises(DataError, match=rf"data\.txt, column 'v', row {row}:.*--na"):
        values(column(cells))


def test_numbers_after_a_long_run_of_one_word_are_not_levels():
    with small_blocks(512), pytest.raises(DataError, match=r"'v', row \d+:.*--na"):
        values(column(["unknown"] * 200 + list(range(500))))


def test_late_bytes_of_another_encoding_name_their_line():
    with small_blocks(), pytest.raises(DataError, match=r"line 92.*--encoding"):
        values(opened(CLEAN.encode() + b"1,1,Z\xfcrich,no\n"))


@pytest.mark.parametrize(
    ("text", "names"),
    [
        (BODY, ["c1", "c2", "c3", "c4"]),
        ("1,5;2,5\n3,5;4,25\n", ["c1", "c2"]),
        ("a\tb\nx, y, z\t1\nu, v, w\t2\n", ["a", "b"]),
        ("  1.5   2\n 10.5  -3 \n", ["c1", "c2"]),
        ("name\nNew York\nLos Angeles\n", ["name"]),
        ("colour,size\nred,big\nred,small\n", ["colour", "size"]),
        ("red,big\nred,small\nblue,big\n", ["c1", "c2"]),
        ("0,1,2\n0.5,1.5,1\n0.25,2.5,0\n", ["0", "1", "2"]),
        ("0,1,2\n1,0,3\n", ["c1", "c2", "c3"]),
        ("id,2019,2020\n1,5,6\n2,7,8\n", ["id", "2019", "2020"]),
        ("2019,Oslo\n", ["c1", "c2"]),
        ("a,b\n", ["a", "b"]),
        ("a,,b\n1,2,3\n", ["a", "c2", "b"]),
    ],
)
def test_the_header_and_the_delimiter_are_found(text, names):
    assert list(values(opened(text))) == names


def test_a_doubtful_first_row_needs_an_option_or_a_models_names():
    text = "2019,2020,kind\n" + "5,6,a\n7,8,b\n" * 10
    with pytest.raises(DataError, match="--header or --no-header"):
        values(opened(text))
    assert values(opened(text, header=True))["2019"] == [5, 7] * 10
    assert values(opened(text).with_kinds({"2019": "number", "kind": "text"}))["2019"] == [5, 7] * 10
    assert values(opened(text, header=False))["c1"] == [2019] + [5, 7] * 10


@pytest.mark.parametrize("name", ["", "Unnamed: 0"])
def test_a_pandas_index_is_marked(name):
    schema = opened(f"{name},a\n0,5\n1,6\n").schema
    assert [INDEX_KEY in (field.metadata or {}) for field in schema] == [True, False]


def test_a_models_kinds_rule():
    kinds = {"zip": "text", "Age": "number", "ok": "bool", "at": "time", "gone": "number", "y": "level"}
    source = opened("ZIP,age,ok,at,gone\n7,007,1,2024-01-31 10:00,\n").with_kinds(kinds, "y")
    expected = {"zip": ["7"], "Age": [7], "ok": [True], "at": [datetime(2024, 1, 31, 10)], "gone": [None]}
    assert values(source) == expected
    assert source.schema.field("gone").type == pa.float64()


def test_letter_case_is_not_guessed_between_two_names():
    assert opened("AGE,Age\n1,2\n").with_kinds({"age": "number"}).schema.names == ["AGE", "Age"]


def test_one_row_without_a_header_is_scored_with_or_without_its_label():
    kinds = {"c1": "level", "c2": "text", "c3": "text"}
    assert values(opened("p,a,a\n").with_kinds(kinds, "c1")) == {"c1": ["p"], "c2": ["a"], "c3": ["a"]}
    assert values(opened("a,C2\n").with_kinds(kinds, "c1")) == {"c2": ["a"], "c3": ["C2"]}
    assert values(opened("p,a,\n").with_kinds(kinds, "c1")) == {"c1": ["p"], "c2": ["a"], "c3": [None]}


def test_a_wide_table_keeps_its_rows_and_line_numbers():
    text = "".join(f"{row}," * 299 + f"{row}\n" for row in range(60))
    with small_blocks(1000):
        assert values(opened(text), ["c300"]) == {"c300": list(range(60))}
        with pytest.raises(DataError, match="line 61: 2 cells"):
            values(opened(text + "1,2\n"), ["c1"])


def test_too_many_columns_are_refused():
    with pytest.raises(LimitError, match="columns"):
        opened("1," * MAX_COLUMNS + "1,1\n")


WORDS = st.text('ab,;\t|"\n\r é', max_size=6).map(lambda text: f"w{text}w")


@seeded(max_examples=50)
@given(
    st.lists(st.tuples(WORDS, st.integers(-(2**53), 2**53), st.floats(allow_nan=False), WORDS), min_size=1),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from([7, 1000]),
)
def test_what_pythons_csv_writes_comes_back(rows, delimiter, quoting, block_bytes):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, quoting=quoting).writerows([("s", "i", "x", "t"), *rows])
    with small_blocks(block_bytes):
        assert list(zip(*values(opened(text.getvalue())).values(), strict=True)) == rows


@pytest.mark.parametrize(
    ("path", "options"),
    [
        ("adult/adult.data", {"header": None, "skipinitialspace": True}),
        ("bank/bank.csv", {"sep": ";"}),
        ("spambase/spambase.data", {"header": None}),
        ("covtype/train.csv", {}),
        ("esl/SAheart.data", {}),
        ("esl/vowel.train", {}),
        ("esl/vowel.test", {}),
    ],
)
def test_public_data_needs_no_option(shared, path, options):
    frame = pytest.importorskip("pandas").read_csv(shared / path, **options)
    expected = {name if isinstance(name, str) else f"c{name + 1}": list(frame[name]) for name in frame}
    assert values(opened((shared / path).read_bytes())) == expected


def test_adults_test_file_leads_to_skip_rows(shared):
    data = (shared / "adult/adult.test").read_bytes()
    with pytest.raises(DataError, match="--skip-rows 1"):
        opened(data)
    assert len(values(opened(data, skip_rows=1))["c15"]) == 16_281


@pytest.mark.parametrize("block_bytes", [61, 1 << 20])
@pytest.mark.parametrize("start", ["", "\ufeff"])
@pytest.mark.parametrize("text", [CLEAN, SAVED["crlf"], QUOTED, "a,b,y\n" + "u,v,yes\nu,w,no\nt,v,no\n" * 30])
def test_the_second_header_of_joined_files_is_no_row(text, start, block_bytes):
    with small_blocks(block_bytes), pytest.raises(DataError, match="line 92 repeats the header"):
        values(opened(2 * (start + text)))


def test_a_row_may_hold_the_names_or_equal_a_header_of_numbers():
    assert values(opened("a,b\n" + "u,v\n" * 20 + "aa,b\na,bb\n", header=True))["a"][-2:] == ["aa", "a"]
    assert values(opened("0,1\n0,1\n1,1\n", header=True)) == {"0": [0, 1], "1": [1, 1]}


@pytest.mark.parametrize("dress", ["{} kg", "{}.5°C", "'{}.25'", "[{}]", "\u200e{}", "{}.5D+01"])
def test_many_numbers_in_one_dress_are_not_levels(dress):
    cells = [dress.format(number) for number in range(30)]
    with pytest.raises(DataError, match=r"'v', row 1: .* not a plain number.*--categorical"):
        values(column(cells))
    assert values(column(cells).with_kinds({"v": "text"}))["v"] == cells


@pytest.mark.parametrize(
    "cells",
    [
        ["36 months", "60 months"] * 20,
        [f"{row}{seat}" for row in range(1, 20) for seat in "AB"],
        [f"C{number}" for number in range(40)],
        [f"{number:03}X" for number in range(40)],
    ],
)
def test_codes_with_digits_stay_levels(cells):
    assert values(column(cells, header=True))["v"] == cells


@pytest.mark.parametrize("text", ['[\n {\n  "a": 1,\n  "y": 0\n }\n]\n', "[[1, 0],\n[2, 1]]"])
def test_json_is_not_taken_for_a_table(text):
    with pytest.raises(DataError, match="is JSON"):
        opened(text)
