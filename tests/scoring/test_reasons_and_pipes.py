"""predict --explain and --top, and answers to a pipe as its rows arrive."""

import os
import queue
import threading

import numpy as np
import pyarrow as pa
import pytest

from streamlin import UsageError, fit, load
from streamlin.cli.fit_commands import merge
from streamlin.cli.model_commands import predict
from tests.scoring.test_segments_and_ranks import DATA, fitted


def predicted(model, data, **options):
    return pa.Table.from_batches(model.predict_batches(data, **options)).to_pandas()


@pytest.mark.parametrize(
    ("target", "options"),
    [
        ("bad", {"terms": "curve(x), z:region, log(z + 9)"}),
        ("bad", {"hash": ["region", "grade"], "features": ["x", "region", "grade"], "hash_bits": 6}),
        ("grade", {"model": "lda"}),
        ("loss", {"model": "linear", "weight": "w"}),
    ],
)
def test_the_effects_add_up_to_the_score_less_the_average(target, options):
    data = DATA.assign(x=DATA.x.mask(DATA.index % 9 == 0))
    model = fitted(target, data, **{"features": ["x", "z", "region", "t"], **options})
    scores = model.decision_function(data).reshape(len(data), -1)
    gaps = scores - np.average(scores, axis=0, weights=data.w if "weight" in options else None)
    effects = predicted(model, data, explain=99).filter(like="effect_").to_numpy()
    np.testing.assert_allclose(effects.sum(axis=1), gaps[np.arange(len(data)), scores.argmax(axis=1)], atol=1e-9)
    assert (np.diff(np.abs(effects)) <= 0).all()


def test_a_reason_is_the_term_with_the_largest_effect():
    model = fitted("loss", model="linear")
    effects = (DATA[["x", "z"]] - DATA[["x", "z"]].mean()) * model.coef_[0]
    found = predicted(model, DATA, explain=1, keep="grade")
    assert list(found) == ["grade", "prediction", "reason_1", "effect_1"]
    assert found.reason_1.tolist() == effects.abs().idxmax(axis=1).tolist()
    np.testing.assert_allclose(found.effect_1.abs(), effects.abs().max(axis=1))
    for options in ({"explain": 0}, {"top": 1}):
        with pytest.raises(UsageError, match=f"--{next(iter(options))}"):
            model.predict_batches(DATA, **options).__next__()


@pytest.mark.parametrize(("target", "top"), [("grade", 2), ("grade", 4), ("bad", 2)])
def test_top_lists_the_likeliest_classes(target, top):
    model = fitted(target)
    found, shares = predicted(model, DATA, top=top), model.predict_proba(DATA)
    assert list(found)[:5] == ["prediction", "class_1", "p_1", "class_2", "p_2"]
    np.testing.assert_array_equal(found.filter(like="class_"), model.classes_[np.argsort(-shares)[:, :top]])
    np.testing.assert_array_equal(found.filter(regex="^p_"), -np.sort(-shares)[:, :top])


@pytest.mark.parametrize(
    ("options", "header", "row"),
    [
        ([], "x,z,note\n", "{},1,\n"),
        (["--skip-bad-rows"], "x,z\n", "{},1\n"),
        (["--encoding", "cp1252"], "x,z,é\n", "{},1,é\n"),
        (["--no-header"], "", "{},1\n"),
        ([], "\n", '{{"x": {}, "z": 1}}\n'),
    ],
)
def test_a_pipe_is_answered_before_its_next_row(options, header, row, tmp_path):
    data = DATA if header else DATA.rename(columns={"x": "c1", "z": "c2"})
    model = fitted("loss", data, data.columns[:2], model="linear")
    model.save(tmp_path / "model")
    rows, answers, lines = tmp_path / "rows", tmp_path / "answers", queue.Queue()
    os.mkfifo(rows)
    os.mkfifo(answers)

    def listen():
        with open(answers) as pipe:
            for line in pipe:
                lines.put(line)

    arguments = [str(tmp_path / "model"), str(rows), "-o", str(answers), "--threads", "2", *options]
    work = threading.Thread(target=predict.main, args=[arguments], kwargs={"standalone_mode": False}, daemon=True)
    work.start()
    threading.Thread(target=listen, daemon=True).start()
    with open(rows, "w", encoding="cp1252", buffering=1) as pipe:
        pipe.write(header)
        for x in (1, 2.5, -3):
            pipe.write(row.format(x))
            if x == 1:
                assert lines.get(timeout=30) == "prediction\n"
            assert float(lines.get(timeout=30)) == pytest.approx(model.predict(np.array([[x, 1]]))[0])
    work.join()


def effect_sums(model, data):
    return predicted(model, data, explain=99).filter(like="effect_").sum(axis=1)


def test_a_fit_with_a_reference_class_is_explained_about_the_mean_of_the_classes():
    model = fitted("grade", alpha=0)
    logs = np.log(model.predict_proba(DATA))
    scores = logs - logs.mean(axis=1, keepdims=True)
    gaps = (scores - scores.mean(axis=0))[np.arange(len(DATA)), scores.argmax(axis=1)]
    assert set(model.predict(DATA)) == {0, 1, 2, 3}
    np.testing.assert_allclose(effect_sums(model, DATA), gaps, atol=1e-9)


@pytest.mark.parametrize(
    ("target", "options"),
    [
        ("bad", {}),
        ("bad", {"solver": "sgd"}),
        ("loss", {"model": "linear"}),
        ("loss", {"model": "linear", "terms": "1"}),
    ],
)
def test_an_offset_is_a_reason(target, options, tmp_path):
    data = DATA.assign(z=DATA.z + 2)
    options = options if "terms" in options else {**options, "features": "x"}
    fit(data, target=target, offset="z", weight="w", **options).save(tmp_path / "model")
    model = load(tmp_path / "model")
    scores = model.decision_function(data).ravel()
    np.testing.assert_allclose(effect_sums(model, data), scores - np.average(scores, weights=data.w), atol=1e-9)
    assert "offset(z)" in set(predicted(model, data, explain=1).reason_1)


def test_merged_models_pool_their_offsets(tmp_path):
    data = DATA.sort_values("z")
    for name, part in (("a", data[:400]), ("b", data[400:])):
        fitted("loss", part, ["x"], offset="z", model="linear").save(tmp_path / name)
    merge.main([str(tmp_path / "a"), str(tmp_path / "b"), "-o", str(tmp_path / "both")], standalone_mode=False)
    model = load(tmp_path / "both")
    np.testing.assert_allclose(effect_sums(model, data), model.predict(data) - model.predict(data).mean(), atol=1e-9)
