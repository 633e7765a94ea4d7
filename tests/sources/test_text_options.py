"""Text that needs an option: the message names it, and with it the values are right."""

import csv
import io
import zipfile
from datetime import UTC, date, datetime

import pytest

from streamlin.errors import DataError, UsageError
from streamlin.read_options import ReadOptions
from streamlin.sources import BAD_ROWS, open_source
from tests.sources.reading import read_all
from tests.sources.test_text_csv import BODY, CLEAN, HEADER, TABLE, column
from tests.sources.test_text_support import opened, small_blocks, values

AWKWARD = ["a,b", 'say "hi", twice', "it's", "two\nlines", "back\\slash", "end\\", "plain"]


@pytest.mark.parametrize("block_bytes", [9, 1 << 20])
@pytest.mark.parametrize(
    ("written", "options"),
    [
        ({"quotechar": "'"}, {"quote": "'"}),
        ({"escapechar": "\\", "doublequote": False}, {"escape": "\\"}),
        ({"escapechar": "\\", "quoting": csv.QUOTE_NONE}, {"escape": "\\", "quote": "none"}),
    ],
)
def test_other_quotes_and_escapes_come_back(written, options, block_bytes):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n", **written).writerows([("n", "s"), *enumerate(AWKWARD)])
    with small_blocks(block_bytes):
        assert values(opened(text.getvalue(), **options)) == {"n": list(range(7)), "s": AWKWARD}


def test_a_backslash_before_a_quote_leads_to_escape():
    text = 'n,s\n1,"a \\"b\\", c"\n\\N,d\n'
    with pytest.raises(DataError, match="--escape"):
        values(opened(text))
    assert values(opened(text, escape="\\")) == {"n": [1, None], "s": ['a "b", c', "d"]}


@pytest.mark.parametrize("apart", [1, 40])
def test_two_stray_quotes_swallow_no_rows(apart):
    items = ["nut"] * 60
    items[5], items[5 + apart] = '"open', 'disk 3"'
    text = "x\titem\ty\n" + "".join(f"{row}.5\t{item}\t{row % 2}\n" for row, item in enumerate(items))
    with pytest.raises(DataError, match=r"line 7: .*--quote none"):
        values(opened(text), ["y"])
    assert values(opened(text, quote="none"))["item"] == items
    assert len(values(opened(text, quote='"'))["item"]) == 60 - apart


def test_a_message_with_one_comma_may_end_in_a_line_break():
    messages = ["hello", "well, thanks", "my card, it is lost\n", "help", "where is it", "bye"]
    text = io.StringIO()
    csv.writer(text).writerows([("message", "label"), *((message, "card") for message in messages)])
    assert values(opened(text.getvalue()))["message"] == [message.strip() for message in messages]


def test_an_address_of_several_lines_is_one_cell():
    address = "Flat 2, Elm Road\nLeeds, LS1 4AB"
    assert values(opened("n,address,y\n" + f'1,"{address}",0\n' * 5))["address"] == [address] * 5


@pytest.mark.parametrize(
    ("format", "cell", "expected"),
    [
        ("%d/%m/%Y", "1/02/2024", date(2024, 2, 1)),
        ("%Y%m%d", "20240229", date(2024, 2, 29)),
        ("%d %b %y", "5 Jan 99", date(1999, 1, 5)),
        ("%m/%d/%Y %I:%M %p", "03/01/2024 05:30 PM", datetime(2024, 3, 1, 17, 30)),
        ("%d.%m.%Y %H:%M:%S.%f", "01.03.2024 10:00:31.25", datetime(2024, 3, 1, 10, 0, 31, 250000)),
        ("%d/%m/%Y %H:%M %z", "01/03/2024 10:00 +0100", datetime(2024, 3, 1, 9, tzinfo=UTC)),
        ("%d/%m/%Y", "2024-01-31", date(2024, 1, 31)),
        ("%Y%m%d", "202411", 202411),
    ],
)
def test_dates_are_read_as_their_format_says(format, cell, expected):
    assert values(column([cell, "NA", cell], date_format=format))["v"] == [expected, None, expected]


@pytest.mark.parametrize("cell", ["31/04/2024", "29/02/2023", "01/13/2024", "01/02/24", "2024-01-31"])
def test_a_date_that_does_not_fit_its_format_is_refused(cell):
    with pytest.raises(DataError, match=r"row 3: .*--date-format"):
        values(column(["01/02/2024", "02/02/2024", cell], date_format="%d/%m/%Y"))


def test_units_are_dropped_and_their_message_spells_the_option():
    assert values(column(["7%", "-$12.5", "$ 3", "4", ""], units="%$"))["v"] == [7, -12.5, 3, 4, None]
    with pytest.raises(DataError, match="--units '%'"):
        values(column(["7%", "8.5%"]))
    with pytest.raises(DataError, match="--decimal"):
        values(column(["$1,234", "$2,500"], units="$"))


@pytest.mark.parametrize("block_bytes", [16, 1 << 20])
def test_bad_rows_are_skipped_and_counted(block_bytes):
    text = CLEAN + "1,2\n" + "1,2,3,4,5\n" + "(90 rows, exported on a Monday in March)\n"
    with small_blocks(block_bytes):
        with pytest.raises(DataError, match="--skip-bad-rows"):
            values(opened(text))
        source = opened(text, skip_bad_rows=True)
        assert values(source) == TABLE
        assert sum(values(source, [BAD_ROWS])[BAD_ROWS]) == 3


def test_row_names_lead_to_header():
    text = HEADER + "\n" + "".join(f'"r{row}",{line}\n' for row, line in enumerate(BODY.splitlines()))
    with pytest.raises(DataError, match="as R writes it, pass --header"):
        opened(text)
    assert values(opened(text, header=True), list(TABLE)) == TABLE


def test_arff_leads_to_the_options_that_read_it():
    text = "% notes\n@RELATION r\n@attribute a real\n@attribute b {'x, y',z}\n\n@DATA\n%\n1.5,'x, y'\n?,?\n2,z\n"
    with pytest.raises(DataError, match=r"ARFF.*--skip-rows 7 --no-header"):
        opened(text)
    read = values(opened(text, skip_rows=7, header=False, quote="'", na=("?",)))
    assert read == {"c1": [1.5, None, 2], "c2": ["x, y", None, "z"]}


@pytest.mark.parametrize("cells", [[f"{'AB ' * (n % 5 == 0)}{n}" for n in range(100, 160)], [2**64 - 1, 2**64 - 2]])
def test_lettered_codes_and_long_ids_are_text(cells):
    assert values(column(cells))["v"] == list(map(str, cells))


@pytest.mark.parametrize("text", ["1,5|2,5\n3,5|4,25\n", "1.5,a|b,2.5\n3.5,c|d,4.25\n"])
def test_the_delimiter_is_the_one_that_leaves_plain_cells(text):
    assert values(opened(text))["c1"] == [1.5, 3.5]


def test_a_zip_of_one_table_is_that_table(tmp_path):
    path = tmp_path / "t.zip"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in ("d/t.csv", "__MACOSX/d/._t.csv", "README.txt"):
            archive.writestr(name, CLEAN)
    assert read_all(open_source(path)) == TABLE
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("u.csv", CLEAN)
    with pytest.raises(DataError, match=r"'d/t.csv', 'u.csv'. Unpack"):
        open_source(path)


@pytest.mark.parametrize("options", [{"quote": "ab"}, {"escape": '"'}, {"units": "-"}, {"date_format": "dd/mm/yyyy"}])
def test_a_bad_value_names_its_option(options):
    with pytest.raises(UsageError, match="--" + next(iter(options)).replace("_", "-")):
        opened(CLEAN, **options)


def test_a_further_option_changes_the_fingerprint(tmp_path):
    (tmp_path / "t.csv").write_text(CLEAN)
    reads = ReadOptions(), ReadOptions(units="%"), ReadOptions(quote="none")
    assert len({open_source(tmp_path / "t.csv", read=read).fingerprint() for read in reads}) == 3
