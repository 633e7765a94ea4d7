"""Files that each released format saved open whole, and give what they gave then."""

import json
import shutil
import subprocess
import sys
from dataclasses import MISSING, fields

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import streamlin
from streamlin import storage
from streamlin.learners.moments.merging import merge
from streamlin.learners.online.passes import OnlineProgress
from streamlin.listener import Listener
from streamlin.runners.scan import Scan
from streamlin.storage import container, schema
from streamlin.terms import KINDS
from tests.runners.scanning import fitted as train
from tools.write_golden import COPIES, GOLDEN, MODELS, SCORED_ROWS, TRAINER_ROWS, repeated, stored_tags

pytestmark = pytest.mark.filterwarnings("ignore::streamlin.StreamlinWarning")


def golden(ending):
    return pytest.mark.parametrize(
        "path", sorted(GOLDEN.glob(f"*/*.{ending}")), ids=lambda path: f"{path.parent.name}/{path.stem}"
    )


def expected(folder):
    return json.loads((folder / "expected.json").read_text(encoding="utf-8"))


def table_beside(path):
    return pq.read_table(path.parent / "data.parquet")


def assert_as_recorded(model, path):
    facts = expected(path.parent)[path.name]
    assert list(model.feature_names_) == facts["features"]
    scores = model.decision_function(table_beside(path).slice(0, SCORED_ROWS))
    np.testing.assert_allclose(scores, facts["scores"], rtol=1e-8, atol=1e-8)


@golden("model")
def test_a_model_scores_as_it_did(path):
    model = streamlin.load(path)
    assert_as_recorded(model, path)
    assert model.feature_names_[0] in str(model.summary())
    assert model.evaluate(table_beside(path))["rows"] == 300


@golden("trainer")
def test_a_trainer_goes_on(path):
    trainer = streamlin.Trainer.load(path)
    assert_as_recorded(trainer.partial_fit(table_beside(path).slice(TRAINER_ROWS)).model(), path)


class Counter(Listener):
    """Counts the rows that the states absorb, by activity."""

    def __init__(self, monkeypatch):
        self.rows, absorb = {}, Scan.absorb
        absorb_online = OnlineProgress.absorb

        def in_a_scan(scan, chunk):
            scanned = absorb(scan, chunk)
            self.rows[self.activity] += scanned.tally.read
            return scanned

        def online(progress, blocks, tally, *more):
            self.rows[self.activity] += tally.read
            absorb_online(progress, blocks, tally, *more)

        monkeypatch.setattr(Scan, "absorb", in_a_scan)
        monkeypatch.setattr(OnlineProgress, "absorb", online)

    def begin(self, activity, rows):
        self.activity = activity
        self.rows.setdefault(activity, 0)


@golden("checkpoint")
def test_a_checkpoint_resumes_and_reads_only_the_rest_of_its_pass(path, tmp_path, monkeypatch):
    data, options = repeated(table_beside(path), COPIES), expected(path.parent)[path.name]["options"]
    saved, counter = storage.load(path, "checkpoint"), Counter(monkeypatch)
    activity, done = saved.activity or "Training", (saved.progress or saved.settled["course"]).rows
    fitted = train(data, counter, **options, checkpoint=shutil.copy(path, tmp_path), threads=1)
    assert 0 < done < len(data)
    assert next(each for each in counter.rows.items() if each[0] != "Sampling") == (activity, len(data) - done)
    assert fitted.report.resumed
    for name, figure in expected(path.parent)[path.name].get("holdout", {}).items():
        assert fitted.report.holdout[name] == pytest.approx(figure, rel=1e-9), name
    storage.save(tmp_path / "model", "model", fitted)
    assert_as_recorded(streamlin.load(tmp_path / "model"), path)


# Each checkpoint gets a fork, so that none finds a module that another one imported.
OPEN_EACH = """
import multiprocessing, sys
import pyarrow.parquet
from streamlin import StreamlinError, fit

def refusal(data, checkpoint):
    try:
        fit(data, target="y", seed=99, checkpoint=checkpoint)
    except StreamlinError as error:
        print(error)

for paths in zip(sys.argv[1::2], sys.argv[2::2]):
    child = multiprocessing.get_context("fork").Process(target=refusal, args=paths)
    child.start()
    child.join()
"""


def test_a_checkpoint_opens_in_a_process_that_has_imported_no_learner(tmp_path):
    """It is read whole before its options are compared, so the refusal shows that it opened."""
    command, paths = [sys.executable, "-c", OPEN_EACH], sorted(GOLDEN.glob("*/*.checkpoint"))
    for path in paths:
        command += [path.parent / "data.parquet", shutil.copy(path, tmp_path / f"{path.parent.name}-{path.name}")]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout.count("is from a fit with another") == len(paths) > 0, done.stdout + done.stderr


@pytest.mark.parametrize("tag", stored_tags())
def test_the_schema_lists_exactly_the_fields_of_each_class(tag):
    assert sorted(schema.attributes_of(tag).values()) == sorted(field.name for field in fields(schema.class_of(tag)))


def records_in(value):
    if isinstance(value, container.Record):
        yield value
        value = value.fields
    if isinstance(value, dict | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from records_in(item)


@pytest.mark.parametrize("folder", sorted(GOLDEN.glob("format-*")), ids=lambda folder: folder.name)
def test_every_record_and_field_of_a_released_format_loads(folder):
    """A record that the golden files hold is migrated by the other tests. Any other must fit the schema as it is."""
    seen = set()
    for path in (path for kind in ("model", "trainer", "checkpoint") for path in folder.glob(f"*.{kind}")):
        with container.opened(path, path.suffix[1:]) as file:
            seen |= {record.tag for record in records_in(file.content())}
    for tag, names in expected(folder)["records"].items():
        if tag not in seen:
            attributes = {schema.attributes_of(tag)[name] for name in names}
            left = [field for field in fields(schema.class_of(tag)) if field.name not in attributes]
            assert all(field.default is not MISSING or field.default_factory is not MISSING for field in left), tag


def test_the_current_format_has_golden_files_with_every_kind_of_term():
    folder = GOLDEN / f"format-{storage.FORMAT_VERSION}"
    models = [storage.load(path, "model") for path in folder.glob("*.model")]
    terms = [term for model in models for term in model.design.terms]
    factors = [factor for term in terms for factor in getattr(term, "factors", ())]
    assert {term.kind for term in [*terms, *factors]} == set(KINDS)


def test_a_linear_model_of_format_1_merges_as_a_fresh_one_does():
    path = GOLDEN / "format-1" / "linear.model"
    table, options = table_beside(path), MODELS["linear"]
    more = table.slice(100).set_column(7, "spend", pc.add(table["spend"].slice(100), 40))
    merged = merge([storage.load(path, "model"), train(more, **options)], ["old", "fresh"], {})
    whole = train(pa.concat_tables([table, more]), **options)
    assert merged.target_mean == pytest.approx(whole.target_mean, rel=1e-12)
    np.testing.assert_allclose(merged.theta, whole.theta, rtol=1e-8, atol=1e-10)
    np.testing.assert_allclose(merged.std_error, whole.std_error, rtol=1e-8)
