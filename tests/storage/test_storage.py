import io
import json
import zipfile

import numpy as np
import pytest

import streamlin
from streamlin import storage
from tests.learners.tables import messy


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "m.streamlin"
    streamlin.fit(messy(rows=200, classes=3), model="lda").save(path)
    return path


def rewritten(saved, folder, change):
    with zipfile.ZipFile(saved) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(members["manifest.json"])
    change(manifest, members)
    with zipfile.ZipFile(folder / "changed", "w") as archive:
        for name, content in {**members, "manifest.json": json.dumps(manifest)}.items():
            archive.writestr(name, content)
    return folder / "changed"


def npy(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"alpha": 0, "holdout": "a > 60"},
        {"model": "lda"},
        {"model": "linear", "alpha": "auto"},
        {"hash": "city", "hash_bits": 4},
    ],
)
def test_a_model_comes_back_whole(tmp_path, options):
    frame = messy(rows=300, classes=3)
    model = streamlin.fit(frame, **options)
    model.save(tmp_path / "m")
    loaded = streamlin.load(tmp_path / "m")
    assert loaded.to_dict() == model.to_dict()
    assert loaded.summary() == model.summary()
    np.testing.assert_array_equal(loaded.predict(frame), model.predict(frame))


def test_damage_is_refused_or_harmless(saved, tmp_path):
    content, expected, rng = saved.read_bytes(), streamlin.load(saved).to_dict(), np.random.default_rng(0)
    refused = 0
    for place in rng.integers(0, len(content), 300):
        for damaged in (content[:place], content[:place] + bytes([content[place] ^ 0x55]) + content[place + 1 :]):
            (tmp_path / "m").write_bytes(damaged)
            try:
                assert streamlin.load(tmp_path / "m").to_dict() == expected
            except streamlin.StreamlinError as error:
                assert str(tmp_path / "m") in str(error)
                refused += 1
    assert refused > 450


def theta(manifest):
    return manifest["content"]["fields"]["theta"]["array"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda manifest, _: manifest.update(version=storage.FORMAT_VERSION + 1), "upgrade streamlin"),
        (lambda manifest, _: manifest.update(kind="trainer"), "Trainer.load"),
        (lambda manifest, _: manifest["content"].update(type="os.system"), "damaged"),
        (lambda manifest, members: members.update({theta(manifest): npy(np.zeros((2, 3)))}), "not float64"),
        (lambda manifest, members: members.update({theta(manifest): npy(np.array([{}], dtype=object))}), "damaged"),
    ],
    ids=["newer", "another kind", "unknown type", "wrong shape", "pickled array"],
)
def test_foreign_content_is_refused(saved, tmp_path, change, message):
    with pytest.raises(streamlin.DataError, match=message):
        streamlin.load(rewritten(saved, tmp_path, change))


def test_a_file_that_unpacks_past_the_limit_is_refused_unread(saved, monkeypatch):
    monkeypatch.setattr(storage.container, "MAX_UNPACKED_BYTES", 1000)
    monkeypatch.setattr(zipfile.ZipFile, "open", None)
    with pytest.raises(streamlin.LimitError, match="unpacks to more"):
        streamlin.load(saved)
