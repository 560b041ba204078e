import pytest

from rarekin.core import notes


@pytest.fixture(autouse=True)
def quietly(tmp_path, monkeypatch):
    """In an empty folder, and with the notes in each result alone."""
    monkeypatch.chdir(tmp_path)
    with notes.collected():
        yield
