import pytest

from tests.learners.online.data import shrink_buffers


@pytest.fixture
def small_buffers(monkeypatch):
    shrink_buffers(monkeypatch)
