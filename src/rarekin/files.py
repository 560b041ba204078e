"""Writes files so that a failure, a full disk or a kill leaves the old file whole."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from rarekin.errors import RarekinError


def check_writable(path: str | os.PathLike[str]) -> None:
    """Refuse a place that can't be written, so that long work need not be done first."""
    target = Path(os.path.realpath(path))
    try:
        if _is_stream(Path(path)):
            return
        if target.is_dir():
            fault = "it is a folder. Give the name of a file"
        elif not target.parent.is_dir():
            fault = f"there is no folder {Path(path).parent}. Create it first"
        elif not os.access(target.parent, os.W_OK):
            fault = "its folder is read-only. Choose another place"
        elif target.exists() and not os.access(target, os.W_OK):
            fault = "it is read-only. Choose another name"
        else:
            return
    except OSError as error:
        fault = error.strerror or str(error)
    raise RarekinError(f"Can't write {path}: {fault}.")


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` only if the block ends without an error."""
    check_writable(path)
    try:
        with Path(path).open("wb") if _is_stream(Path(path)) else _draft_of(path) as file:
            yield file
    except BrokenPipeError:
        raise
    except OSError as error:
        raise RarekinError(f"Can't write {path}: {error.strerror or error}. Nothing was changed.") from error


def _is_stream(path: Path) -> bool:
    """A pipe or a device is written to, never replaced."""
    return path.exists() and not path.is_file() and not path.is_dir()


@contextmanager
def _draft_of(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{target.name[:40]}.{os.urandom(4).hex()}.part")
    try:
        with draft.open("xb") as file:
            # A model holds its training rows, so a private file stays private.
            with suppress(OSError):
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
