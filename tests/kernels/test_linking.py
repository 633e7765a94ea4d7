"""Machine code checks nothing, so what it may be given and what it may do are checked for it."""

import numba
import numpy as np
import pytest

from streamlin.kernels import sparse
from streamlin.kernels.compiler import machine_code
from streamlin.kernels.jit import f8, flag, i4, i8, reads, writes
from streamlin.kernels.linking import Array, Signature, link

CODES = np.array([2, 0, 1, 1], np.int32)


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "out",
    [
        np.zeros(4, np.int64),
        np.zeros(4, ">i4"),
        np.zeros((1, 4), np.int32),
        np.zeros(8, np.int32)[::2],
        read_only(np.zeros(4, np.int32)),
        [0, 0, 0, 0],
    ],
)
def test_an_array_of_another_kind_is_refused(out):
    with pytest.raises(TypeError, match="argument 3"):
        sparse.look_up(CODES + 1, CODES, out)
    assert not np.any(out)


def test_every_kind_of_argument_arrives():
    def pick(values, index, factor, negated, shape):
        for axis in range(3):
            shape[axis] = values.shape[axis]
        return values[index, 1, 2] * (-factor if negated else factor)

    signature = Signature((reads(f8, 3), i8, f8, flag, writes(i4)), float)
    linked, values = link(machine_code(pick, signature), signature), read_only(np.arange(24.0).reshape(2, 3, 4))
    shape = np.zeros(3, np.int32)
    assert linked(values, np.int64(1), 0.5, np.True_, shape) == -9
    assert linked(values[1:], 0, 2, False, shape) == 36
    assert shape.tolist() == [1, 3, 4]


def test_a_kernel_that_could_raise_an_error_does_not_compile():
    def first(values):
        if not len(values):
            raise ValueError("empty")
        return values[0]

    with pytest.raises(TypeError, match="needs Numba's runtime"):
        machine_code(first, Signature((reads(f8),), float))


def test_ctrl_c_during_a_check_stays_ctrl_c(monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Array, "admits", interrupted)
    with pytest.raises(KeyboardInterrupt):
        sparse.look_up(CODES + 1, CODES, np.zeros(4, np.int32))


@pytest.mark.parametrize("setting", ["BOUNDSCHECK", "DISABLE_JIT"])
def test_numbas_settings_for_debugging_are_left_to_the_users_own_code(setting, monkeypatch):
    def second(values):
        return values[1]

    monkeypatch.setattr(numba.config, setting, 1)
    signature = Signature((reads(f8),), float)
    assert link(machine_code(second, signature), signature)(np.array([3.0, 5.0])) == 5
    assert getattr(numba.config, setting) == 1
