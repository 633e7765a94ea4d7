"""A mistake gets one message and the right exit status, and loses nothing."""

import os
import shlex
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from streamlin.errors import UsageError
from streamlin.rules import parse_rule
from tests.cli.driving import refusal, run


@pytest.mark.parametrize(
    ("line", "status", "named"),
    [
        ("fit absent.parquet", 1, "absent.parquet"),
        ("fit cut.parquet", 1, "cut.parquet is cut short"),
        ("fit data.parquet --target churn", 1, "Did you mean 'churned'?"),
        ("fit data.parquet --target income", 1, "--model linear"),
        ("fit data.parquet --target 'income > 1e9'", 1, "one class only"),
        ("fit data.parquet --nulls error", 1, "column 'age', row"),
        ("fit data.parquet --memory 1MB", 1, "Raise --memory"),
        ("fit header.csv", 1, "header.csv has no rows"),
        ("fit stray.csv", 1, "--na 'oops'"),
        ("fit data.parquet --target 'income >'", 2, "cannot be read at its end"),
        ("fit data.parquet --target 'city == Oslo'", 2, "as in \"city == 'Oslo'\""),
        ("fit data.parquet --target 'age > 30 && income < 5'", 2, "write 'and' or 'or'"),
        ("fit data.parquet --holdout 20%", 2, "a fraction between 0 and 1"),
        ("fit data.parquet --features ''", 2, "names no column"),
        ("compare data.parquet --features ''", 2, "names no column"),
        ("fit data.parquet --memory 2", 1, "budget is 2 bytes"),
        ("fit data.parquet --model svm", 2, "one of logistic, lda"),
        ("fit data.parquet --alpha -1", 2, "--alpha must be"),
        ("fit data.parquet --model lda --no-shuffle", 2, "--no-shuffle does not apply"),
        ("fit data.parquet --delimiter ';'", 2, "--delimiter"),
        ("fit stray.csv --skip-rows -1", 2, "--skip-rows"),
        ("fit stray.csv --encoding klingon", 2, "klingon"),
        ("fit data.streamlin", 1, "data.streamlin is a streamlin file"),
        ("inspect data.parquet --target nothing", 1, "no column 'nothing'"),
        ("show data.parquet", 1, "not a streamlin model"),
        ("show link", 1, "not a streamlin model file"),
        ("predict data.parquet data.streamlin", 1, "Name first"),
        ("show absent", 1, "Cannot read absent"),
        ("show data.streamlin --top 3 --json", 2, "--top"),
        ("predict data.streamlin stray.csv", 1, "'age'"),
        ("predict data.streamlin data.parquet --keep key", 1, "'key'"),
        ("predict data.streamlin data.parquet --threshold 2", 2, "--threshold"),
        ("evaluate data.streamlin data.parquet --target plan", 1, "'basic'"),
        ("transform data.streamlin data.parquet", 2, "lda"),
        ("export data.streamlin --to json --dialect sqlite", 2, "--dialect"),
        ("export data.streamlin --to sql --keep 'raw_*'", 2, "cannot be a glob"),
        ("merge data.streamlin data.streamlin -o both", None, "logistic"),
        # Outputs
        ("fit data.parquet -o data.parquet", 2, "is an input"),
        ("fit data.parquet -o stray.csv", 2, "holds data"),
        ("fit data.parquet -o link", 2, "is an input"),
        ("fit data.parquet -o absent/m", 2, "does not exist"),
        ("fit data.parquet -o .", 2, "is a folder"),
        ("fit data.parquet -o new/", 2, "is a folder"),
        ("fit data.parquet -o ''", 2, "path is needed"),
        ("predict data.streamlin data.parquet -o ''", 2, "path is needed"),
        ("evaluate data.streamlin data.parquet --report stray.csv", 2, "holds data"),
        ("evaluate data.streamlin data.parquet --report -", 2, "not to standard output"),
        ("export data.streamlin --to sql -o data.parquet", 2, "holds data"),
        ("fit data.parquet -o -", 2, "not to standard output"),
        ("fit data.parquet -o m --checkpoint ./m", 2, "both the model and the checkpoint"),
        ("fit data.parquet --checkpoint data.parquet", 2, "is an input"),
        ("compare data.parquet -o data.parquet", 2, "is an input"),
        ("predict data.streamlin data.parquet -o data.parquet", 2, "is an input"),
        ("predict data.streamlin data.parquet -o data.streamlin", 2, "is an input"),
        ("evaluate data.streamlin data.parquet --report data.streamlin", 2, "is an input"),
        ("export data.streamlin --to sql -o data.streamlin", 2, "is an input"),
        ("merge data.streamlin -o data.streamlin", 2, "is an input"),
    ],
)
def test_one_message_and_no_file_is_touched(model, folder, line, status, named):
    Path("cut.parquet").write_bytes(Path("data.parquet").read_bytes()[:-100])
    Path("stray.csv").write_text("x,y\n" + "1.5,a\n2.5,b\n" * 30 + "oops,a\n")
    Path("header.csv").write_text("a,b\n\n")
    Path("link").symlink_to("data.parquet")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert named in refusal(line, status)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


@pytest.mark.parametrize("line", ["fit", "fit data.parquet --modle lda", "fitt", "export m", "predict m"])
def test_bad_usage_points_to_the_help(line):
    assert "--help" in run(line, 2).stderr


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_disk():
    assert "No space left" in refusal("fit data.parquet -o /dev/full")


RULES = st.one_of(
    st.binary(max_size=30).map(os.fsdecode),
    st.tuples(
        st.sampled_from(["age", "city", "churned", "income", '"id"', "``", ""]),
        st.sampled_from(["==", "!=", "<", ">=", "=", "<>", " > "]),
        st.one_of(
            st.binary(max_size=8).map(os.fsdecode),
            st.binary(max_size=4).map(lambda text: f"'{os.fsdecode(text)}'"),
            st.sampled_from(["1e999", "9" * 19, "9" * 5000, "-1", "nan", "true", "0001-01-01T00:00+23:59"]),
        ),
    ).map("".join),
)


@settings(max_examples=500, derandomize=True, deadline=None)
@given(RULES)
def test_any_bytes_are_a_rule_or_refused(text):
    try:
        rule = parse_rule(text)
    except UsageError as error:
        assert str(error).isprintable()
    else:
        assert all(column[0] in text for column in rule.columns)


@settings(
    max_examples=150, derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture]
)
@given(RULES, st.sampled_from(["--target", "--holdout"]))
def test_no_rule_crashes_a_command(text, option):
    result = run(f"fit data.parquet --model lda {option}={shlex.quote(text)}", status=None)
    assert result.stderr.splitlines()[-1].startswith("Error: " if result.exit_code else "Saved ")
