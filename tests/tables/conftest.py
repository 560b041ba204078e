import pytest

from rarekin.tables.formats import columnar, delimited


@pytest.fixture
def saved(tmp_path):
    """Writes text or bytes to a new file, exactly as given."""

    def save(content, name="table.csv", encoding="utf-8"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
        return path

    return save


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 1500)
    monkeypatch.setattr(columnar, "BATCH_CELLS", 300)
