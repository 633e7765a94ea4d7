"""Compiled kernels are kept outside the package, and a damaged one is compiled again."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import streamlin

SCRIPT = """
import logging
import numpy as np
from streamlin.kernels import sparse

logging.basicConfig(level=logging.INFO)
found = np.zeros(2, np.int32)
sparse.look_up(np.array([7, 8, 9], np.int32), np.array([2, 0], np.int32), found)
print(found.tolist())
"""
DAMAGES = {
    "empty": lambda content: b"",
    "cut short": lambda content: content[: len(content) // 2],
    "zeroed": lambda content: bytes(len(content)),
    "a zeroed page": lambda content: content[:4096] + bytes(4096) + content[8192:],
}


def compiles(**environment):
    """Whether a new process had to compile the kernel, which must give the right answer either way."""
    inherited = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    done = subprocess.run([sys.executable, "-c", SCRIPT], env=inherited | environment, capture_output=True, text=True)
    assert done.stdout == "[9, 7]\n", done.stderr
    return "Compiling" in done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="other systems name their cache folder otherwise")
def test_kernels_go_to_the_cache_folder_and_not_into_the_package(tmp_path):
    package = Path(streamlin.__file__).parent
    before = set(package.rglob("*.nb?"))
    assert compiles(XDG_CACHE_HOME=str(tmp_path))
    assert len(list(tmp_path.glob("streamlin/*/*"))) == 1
    assert set(package.rglob("*.nb?")) == before


def test_a_damaged_kernel_is_compiled_again_and_mended(tmp_path):
    assert compiles(NUMBA_CACHE_DIR=str(tmp_path))
    (entry,) = tmp_path.glob("*/*")
    for name, damage in DAMAGES.items():
        entry.write_bytes(damage(entry.read_bytes()))
        assert compiles(NUMBA_CACHE_DIR=str(tmp_path)), name
    assert not compiles(NUMBA_CACHE_DIR=str(tmp_path))


def test_a_cache_that_cannot_be_written_only_costs_time(tmp_path):
    (tmp_path / "file").touch()
    assert compiles(NUMBA_CACHE_DIR=str(tmp_path / "file"))
