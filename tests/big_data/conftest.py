import pytest

from mobydic.data import files, reading, stream


@pytest.fixture
def small_pieces(monkeypatch):
    """Make a few thousand rows behave as many million would."""
    monkeypatch.setattr(stream, "PIECE_VALUES", 2000)
    monkeypatch.setattr(stream, "MAPPED_PIECE_VALUES", 2000)
    monkeypatch.setattr(reading, "LEAST_MAPPED_VALUES", 8000)
    monkeypatch.setattr(files, "MOST_HELD", 1000)
