"""A folder that many processes fill, and that appears only when it is complete."""

import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rarekin.errors import RarekinError


@contextmanager
def new_folder(folder: Path) -> Iterator[Path]:
    """A draft, which becomes `folder` if the block ends without an error. That must be absent or empty."""
    target = folder.resolve()
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise RarekinError(f"{folder} exists already. Give the name of a new or empty folder.")
    draft = target.with_name(f".{target.name[:40]}.{secrets.token_hex(4)}.part")
    try:
        draft.mkdir()
    except OSError as error:
        raise RarekinError(f"Can't create {folder}: {error.strerror or error}.") from error
    try:
        if target.exists():
            shutil.copymode(target, draft)  # So that workers run by another user may write, if they could.
        yield draft
        for unfinished in draft.glob(".*"):  # What a worker was writing when it died.
            unfinished.unlink(missing_ok=True)
        if target.exists():
            target.rmdir()
        draft.rename(target)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
