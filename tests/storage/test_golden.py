"""Files that each released format saved open whole, and give what they gave then."""

import json
import shutil
import subprocess
import sys
from dataclasses import MISSING, fields

import numpy as np
import pyarrow.parquet as pq
import pytest

import streamlin
from tools.write_golden import COPIES, GOLDEN, SCORED_ROWS, TRAINER_ROWS, repeated, stored_classes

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


@golden("checkpoint")
def test_a_checkpoint_resumes(path, tmp_path):
    copy, options = shutil.copy(path, tmp_path), expected(path.parent)[path.name]["options"]
    model = streamlin.fit(repeated(table_beside(path), COPIES), checkpoint=copy, **options)
    assert model.to_dict()["resumed"]
    assert_as_recorded(model, path)


@golden("checkpoint")
def test_a_checkpoint_opens_in_a_process_that_has_imported_no_learner(path, tmp_path):
    """It is read whole before its options are compared, so the refusal shows that it opened."""
    script = "import sys, streamlin; streamlin.fit(sys.argv[1], target='y', seed=99, checkpoint=sys.argv[2])"
    command = [sys.executable, "-c", script, path.parent / "data.parquet", shutil.copy(path, tmp_path)]
    assert "is from a fit with another" in subprocess.run(command, capture_output=True, text=True).stderr


def test_the_format_changes_only_by_fields_with_defaults():
    classes = stored_classes()
    for tag, names in expected(GOLDEN / "format-1")["records"].items():
        now = fields(classes[tag])
        required = {field.name for field in now if field.default is MISSING and field.default_factory is MISSING}
        assert required <= set(names) <= {field.name for field in now}, tag
