import pytest

from mobydic.data import files, mapped, stream


@pytest.fixture
def small_pieces(monkeypatch):
    """Make a few thousand rows behave as many million would."""
    monkeypatch.setattr(stream, "PIECE_VALUES", 2000)
    monkeypatch.setattr(mapped, "PIECE_VALUES", 1000)
    monkeypatch.setattr(files, "COMFORTABLE", 1000)
