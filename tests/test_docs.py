"""The examples in the manual run, in order, and its links lead somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.cli.driving import run

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
# A command in which the shell would do nothing but split the words and take off single quotes.
PLAIN_COMMAND = re.compile(r"streamlin ((?:[\w .,:=/-]|'[^']*')*)")


def examples(page):
    return re.findall(r"^```(python|sh)\n(.*?)^```", PAGES[page].read_text(encoding="utf-8"), re.M | re.S)


def customers(rows=5000):
    rng = np.random.default_rng(0)
    age, income = rng.normal(45, 12, rows).round(), rng.lognormal(10.5, 0.5, rows).round()
    city, month = rng.choice(["Oslo", "Lima", "Pune"], rows), rng.integers(1, 13, rows)
    columns = {
        "id": np.arange(rows),
        "age": pa.array(age, mask=rng.random(rows) < 0.05),
        "income": income,
        "city": city,
        "signup": np.datetime64("2024-01-01", "ms") + rng.integers(0, 366 * 86_400_000, rows),
        "month": month,
        "churned": rng.logistic(size=rows) < (45 - age) / 10 + (city == "Lima") - 1,
        "plan": np.array(["basic", "plus", "premium"])[np.digitize(income * rng.lognormal(0, 0.4, rows), [3e4, 5e4])],
        "spend": (income / 100 + rng.normal(0, 50, rows)).round(2),
    }
    return pa.table(columns)


def run_in_shell(code):
    done = subprocess.run(["bash", "-eo", "pipefail", "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, code + done.stderr


def run_commands(code):
    """Starting a process costs far more than these fits, so only the lines that need a shell get one."""
    lines = code.replace("\\\n", "").splitlines()
    if not all(line.startswith("streamlin ") for line in lines):
        run_in_shell(code)
        return
    for line in lines:
        if plain := PLAIN_COMMAND.fullmatch(line):
            run(plain[1])
        else:
            run_in_shell(line)


@pytest.mark.filterwarnings("ignore::streamlin.StreamlinWarning")
@pytest.mark.parametrize("page", [page for page in PAGES if examples(page) and page != "tutorial.md"])
def test_examples_run(page, tmp_path, monkeypatch):
    pq.write_table(customers(), tmp_path / "data.parquet")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    namespace = {"__name__": "example"}
    for language, code in examples(page):
        if language == "python":
            exec(compile(code, page, "exec"), namespace)
        else:
            run_commands(code)


def wording(text):
    """The last digits of a fit differ between processors, and a terminal wraps its warnings."""
    return " ".join(re.sub(r"[-+<]?\d[\d.,]*(e[-+]\d+)?|[▁-█─]+", "#", text).split())


def test_the_tutorial_prints_what_it_shows(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"^```(\w+)\n(.*?)^```", PAGES["tutorial.md"].read_text(encoding="utf-8"), re.M | re.S)
    for language, code in blocks:
        if language == "python":
            exec(compile(code, "tutorial.md", "exec"), {})
        elif language == "toml":
            Path("loans.toml").write_text(code)
        elif language == "text":
            assert wording(code) == wording(capsys.readouterr().out)
        else:
            command, shown = code.replace("\\\n", "").split("\n", 1)
            printed = wording(run(command.removeprefix("$ streamlin ")).output)
            for part in shown.split("...\n"):
                assert wording(part) in printed


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[[^]]*\]\(docs/([^)]*)\) \|", PAGES["README.md"].read_text(encoding="utf-8"), re.M)
    assert sorted(listed) == sorted(PAGES.keys() - {"README.md"})


def anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    prose = re.sub(r"^```.*?^```|`[^`\n]*`", "", PAGES[page].read_text(encoding="utf-8"), flags=re.M | re.S)
    for file, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", prose):
        target = PAGES[page].parent / file if file else PAGES[page]
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"
