"""Names files, and writes them atomically: a failure, a full disk or a kill leaves what was there whole."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from rarekin.core.errors import RarekinError


def name_of(path: str | os.PathLike[str]) -> str:
    """What messages call a table's file."""
    return "standard input" if os.fspath(path) == "-" else Path(path).name


def stem_of(path: str | os.PathLike[str]) -> str:
    """A file's name without its extension, nor that of its compression."""
    return Path(re.sub(r"(?i)\.(gz|bz2|xz|zip)$", "", Path(path).name)).stem


def check_writable(path: str | os.PathLike[str]) -> None:
    """Refuse a place that can't be written, so that long work need not be done first."""
    target = Path(os.path.realpath(path))
    try:
        if _is_stream(Path(path)):
            return
        if target.is_dir():
            cause = "it is a folder. Give the name of a file"
        elif not target.parent.is_dir():
            cause = f"there is no folder {Path(path).parent}. Create it first"
        elif not os.access(target.parent, os.W_OK):
            cause = "its folder is read-only. Choose another place"
        elif target.exists() and not os.access(target, os.W_OK):
            cause = "it is read-only. Choose another name"
        else:
            return
    except OSError as error:
        cause = error.strerror or str(error)
    raise RarekinError(f"Can't write {path}: {cause}.")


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


@contextmanager
def new_folder(folder: Path) -> Iterator[Path]:
    """A draft for any processes to fill, which becomes `folder` if the block ends without an error.

    `folder` must be absent or empty. Files are written into the draft with `replacing`.
    """
    target = folder.resolve()
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise RarekinError(f"{folder} exists already. Give the name of a new or empty folder.")
    draft = _draft_path(target)
    try:
        draft.mkdir()
    except OSError as error:
        raise RarekinError(f"Can't create {folder}: {error.strerror or error}.") from error
    try:
        with suppress(OSError):  # So that workers run by another user may write, if they could.
            shutil.copymode(target, draft)
        yield draft
        for unfinished in draft.glob(".*"):  # What a worker was writing when it died.
            unfinished.unlink(missing_ok=True)
        if target.exists():
            target.rmdir()
        draft.rename(target)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _draft_path(target: Path) -> Path:
    return target.with_name(f".{target.name[:40]}.{os.urandom(4).hex()}.part")


def _is_stream(path: Path) -> bool:
    """A pipe or a device is written to, never replaced."""
    return path.exists() and not path.is_file() and not path.is_dir()


@contextmanager
def _draft_of(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    target = Path(os.path.realpath(path))
    draft = _draft_path(target)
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
