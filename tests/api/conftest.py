import pytest

from streamlin.encoding.encoder import Encoder


@pytest.fixture
def encoded(monkeypatch):
    """A list that grows with each batch that the batch path encodes."""
    calls, encode = [], Encoder.encode
    monkeypatch.setattr(Encoder, "encode", lambda *arguments: calls.append(1) or encode(*arguments))
    return calls
