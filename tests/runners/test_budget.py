import os
from dataclasses import replace

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamlin import LimitError
from streamlin.design.roles import assign_roles
from streamlin.encoding.encoder import Encoder, Piece
from streamlin.options import FitOptions, RunOptions
from streamlin.runners import budget
from streamlin.runners.budget import Budget, ClusterBudget, Needs
from streamlin.sources import open_source
from streamlin.states.sample import in_one_layout

MB = 1_000_000


def test_threads_are_cut_to_the_most_that_fit():
    needs, allowed = Needs(reading=40 * MB, state=20 * MB), Budget(800 * MB, True, 64)
    spare = allowed.reserve(needs)
    assert needs.total(allowed.threads) + spare == 800 * MB < needs.total(allowed.threads + 1)
    assert spare >= 0 and allowed.threads > 1


def test_text_columns_make_further_threads_dearer_but_never_the_first():
    rows = np.arange(70_000)
    roles = assign_roles(open_source(pa.table({"word": (rows % 9).astype(str), "y": rows % 2})), FitOptions())
    encoder = Encoder.for_training(roles.design)
    text = Needs.of(roles.source, encoder)
    plain = replace(text, categories=0)
    assert (text.categories, text.total(1)) == (encoder.batch_rows, plain.total(1))
    for needs, threads in [(plain, 2), (text, 1)]:
        allowed = Budget(plain.total(2), True, 2)
        allowed.reserve(needs)
        assert allowed.threads == threads


def test_a_refusal_names_the_need_the_budget_and_the_way_out():
    with pytest.raises(LimitError, match=r"needs about 2\.[23] GB .* budget is 500 MB\. Raise --memory\. Or hash\."):
        Budget(500 * MB, True, 2).reserve(Needs(reading=0, solver=2000 * MB), "Or hash.")


def test_a_budget_below_the_program_itself_gets_no_other_way_out():
    with pytest.raises(LimitError, match=r"about 251 MB.*Raise --memory\.$"):
        Budget(100 * MB, True, 1).reserve(Needs(reading=1), "Or hash.")


def test_what_fits_does_not_depend_on_threads_or_workers():
    budgets = [Budget(900 * MB, True, 1), Budget(900 * MB, True, 64), ClusterBudget(900 * MB, True, 4, 2)]
    for state, fits in [(150 * MB, True), (170 * MB, False)]:
        assert [each.fits(Needs(0, state)) for each in budgets] == [fits] * 3


def test_local_workers_share_the_budget():
    needs = Needs(reading=100 * MB)
    few, many = ClusterBudget(2000 * MB, True, 16, local_workers=2), ClusterBudget(2000 * MB, True, 16, 4)
    few.reserve(needs), many.reserve(needs)
    assert (few.threads, many.threads) == (5, 1)


def test_a_workers_own_limit_cuts_its_threads_or_refuses():
    allowed = ClusterBudget(10_000 * MB, False, 8, worker_memory=600 * MB)
    allowed.reserve(Needs(reading=100 * MB, solver=5000 * MB))
    assert allowed.threads == 2
    with pytest.raises(LimitError, match=r"on each worker.*only 600 MB.*--memory-limit"):
        allowed.reserve(Needs(reading=400 * MB))


def test_reading_parquet_counts_the_dictionaries_that_arrow_holds(tmp_path):
    """They lie in the second of two files, whose first has ten rows."""
    rows, estimated, held = np.arange(100_000), [], []
    table = pa.table({"a": np.sin(rows), "b": np.cos(rows), "unread": np.tan(rows), "y": rows % 2})
    for use_dictionary in (False, True):
        paths = [tmp_path / f"{use_dictionary}-{number}.parquet" for number in range(2)]
        for path, part in zip(paths, (table[:10], table), strict=True):
            pq.write_table(part, path, use_dictionary=use_dictionary, data_page_size=4096, compression="lz4")
        roles = assign_roles(open_source(paths), FitOptions(exclude="unread"), screen=False)
        encoder = Encoder.for_training(roles.design)
        estimated.append(Needs.of(roles.source, encoder).reading)
        before, batches = pa.total_allocated_bytes(), roles.source.splits[1].read(encoder.inputs, 100)
        next(batches)
        held.append(pa.total_allocated_bytes() - before)
        batches.close()
    assert estimated[1] - estimated[0] == pytest.approx(2 * 2 * 8 * len(rows), rel=0.1)
    assert estimated[1] >= held[1] >= estimated[1] - estimated[0]


CONTAINERS = {
    "version 2": ("0::/", {"memory.max": "600000000", "cpu.max": "250000 100000"}),
    "version 2, throttled": ("0::/", {"memory.max": "max", "memory.high": "600000000", "cpu.max": "300000 100000"}),
    "version 2, limited by a group above": (
        "0::/slurm/job/step",
        {"slurm/job/step/memory.max": "max", "slurm/job/memory.max": "600000000", "slurm/memory.max": "900000000"}
        | {"slurm/job/step/cpu.max": "max 100000", "slurm/cpu.max": "300000 100000"},
    ),
    "version 1, which names the host's group": (
        "5:memory:/docker/1f\n4:cpu,cpuacct:/docker/1f",
        {"memory/memory.limit_in_bytes": "600000000"}
        | {"cpu/cpu.cfs_quota_us": "150000", "cpu/cpu.cfs_period_us": "50000"},
    ),
}


@pytest.fixture
def contained(tmp_path, monkeypatch):
    """The default budget on a machine of 64 cores with these control files."""

    def contained(own, controls):
        for name, text in {"own": own, **controls}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")
        monkeypatch.setattr(budget, "_CGROUPS", tmp_path)
        monkeypatch.setattr(budget, "_OWN_CGROUPS", tmp_path / "own")
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
        return Budget.of(RunOptions())

    return contained


@pytest.mark.parametrize("name", CONTAINERS)
def test_defaults_respect_a_containers_limits(contained, name):
    assert contained(*CONTAINERS[name]) == Budget(300 * MB, False, 3)


def test_without_limits_the_machine_decides(contained):
    controls = {"memory.max": "max", "cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}
    controls["memory/memory.limit_in_bytes"] = "9223372036854771712"
    assert contained("0::/", controls) == Budget(psutil.virtual_memory().total // 2, False, 64)


def test_the_pilot_holds_one_layout_however_many_its_blocks_bring():
    roles = assign_roles(open_source(pa.table({"word": ["a", "b"] * 50, "y": [0, 1] * 50})), FitOptions())
    encoder, words = Encoder.for_training(roles.design), [["a", "b"], ["c", "a"], ["d", "c"]]
    batches = [pa.record_batch({"word": each, "y": [0, 1]}) for each in words]
    blocks = in_one_layout(encoder.encode(Piece(batch, "", 0, 0))[0] for batch in batches)
    (layout,) = {block.layout for block in blocks}
    assert [[layout.keys[at - layout.keys_start][2] for at in block.tail.positions] for block in blocks] == words
