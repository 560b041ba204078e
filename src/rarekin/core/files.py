"""Names files, and writes them atomically, over nobody's work, and as private as their rows."""

import filecmp
import glob
import os
import re
import shutil
import stat
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

from rarekin.core.errors import RarekinError
from rarekin.core.notes import note

# In nanoseconds: the part of a modification time that holds a stamp, and the finest step that NTFS keeps.
_STAMP_SPAN, _STAMP_STEP = 10_000_000, 100
_LOCK_SECONDS = 600


class Access(NamedTuple):
    """Who beside their owner may read some rows: everyone, one group, or nobody."""

    is_public: bool = True
    group: int | None = None

    @classmethod
    def of(cls, file: str | os.PathLike[str] | int) -> Self:
        """Of a file, a folder or a descriptor. A pipe sets no limit."""
        try:
            found = os.stat(file)  # noqa: PTH116  It may be a descriptor.
        except (OSError, ValueError):
            return cls()
        if found.st_mode & stat.S_IROTH or not (stat.S_ISREG(found.st_mode) or stat.S_ISDIR(found.st_mode)):
            return cls()
        return cls(False, found.st_gid if found.st_mode & stat.S_IRGRP else None)

    @classmethod
    def shared_by(cls, parts: Iterable["Access"]) -> Self:
        """Those who may read all the parts."""
        groups = {part.group for part in parts if not part.is_public}
        return cls(not groups, groups.pop() if len(groups) == 1 else None)

    def limit(self, path: Path, like: os.stat_result) -> None:
        """Give a new file the mode and the group of `like`, less what would let others read it."""
        mode, group = stat.S_IMODE(like.st_mode), like.st_gid
        if not self.is_public:
            is_shared = self.group is not None and (mode & stat.S_IROTH or group == self.group)
            mode &= ~stat.S_IRWXO if is_shared else ~(stat.S_IRWXO | stat.S_IRWXG)
            group = self.group if is_shared and self.group is not None else group
        if group != path.stat().st_gid:
            try:
                os.chown(path, -1, group)
            except OSError:
                mode &= ~stat.S_IRWXG
        with suppress(OSError):  # Some file systems have no modes.
            path.chmod(mode)


PUBLIC, PRIVATE = Access(), Access(is_public=False)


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
def replacing(
    path: str | os.PathLike[str], access: Access = PUBLIC, job: str | None = None
) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` only if the block ends without an error.

    With a `job`, an old file is discarded only if the same job wrote it and nothing has changed it since. Any
    other is somebody's work, and is kept under another name.
    """
    check_writable(path)
    try:
        with Path(path).open("wb") if _is_stream(Path(path)) else _draft_of(path, access, job) as file:
            yield file
    except BrokenPipeError:
        raise
    except OSError as error:
        raise RarekinError(f"Can't write {path}: {error.strerror or error}. Nothing was changed.") from error


@contextmanager
def new_folder(folder: Path, access: Access = PUBLIC) -> Iterator[Path]:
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
        access.limit(draft, draft.stat())
        if target.exists():
            target.rmdir()
        draft.rename(target)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


@contextmanager
def locked(path: str | os.PathLike[str]) -> Iterator[None]:
    """Be the only writer of a file. The drafts that killed writers left beside it are deleted."""
    from filelock import FileLock, Timeout

    check_writable(path)
    if _is_stream(Path(path)):
        yield
        return
    target = Path(os.path.realpath(path))
    try:
        with FileLock(lock := target.with_name(f".{target.name[:40]}.lock"), timeout=_LOCK_SECONDS):
            for draft in target.parent.glob(f".{glob.escape(target.name[:40])}.{'[0-9a-f]' * 8}.part"):
                draft.unlink(missing_ok=True)
            try:
                yield
            finally:
                with suppress(OSError):  # filelock takes the lock anew if its file was deleted meanwhile.
                    lock.unlink()
    except Timeout:
        raise RarekinError(f"{path} is being written by another process. Try again later.") from None


def _draft_path(target: Path) -> Path:
    return target.with_name(f".{target.name[:40]}.{os.urandom(4).hex()}.part")


def _is_stream(path: Path) -> bool:
    """A pipe or a device is written to, never replaced."""
    return path.exists() and not path.is_file() and not path.is_dir()


@contextmanager
def _draft_of(path: str | os.PathLike[str], access: Access, job: str | None) -> Iterator[BinaryIO]:
    target = Path(os.path.realpath(path))
    draft = _draft_path(target)
    try:
        with draft.open("xb") as file:
            access.limit(draft, (target if target.exists() else draft).stat())
            yield file
            file.flush()
            os.fsync(file.fileno())
        if job is not None:
            os.utime(draft, ns=(_stamp(draft, job),) * 2)
            is_ours = not target.exists() or target.stat().st_mtime_ns == _stamp(target, job)
            if not (is_ours or not target.stat().st_size or filecmp.cmp(target, draft, shallow=False)):
                _keep_aside(target)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _stamp(path: Path, job: str) -> int:
    """The file's modification time, with its last digits set to a checksum of the others and of the job.

    Any later write breaks it. So a file of any format tells whether it is still as the job left it.
    """
    found = path.stat()
    start = found.st_mtime_ns - found.st_mtime_ns % _STAMP_SPAN
    return start + zlib.crc32(ascii((start, found.st_size, job)).encode()) * _STAMP_STEP % _STAMP_SPAN


def _keep_aside(target: Path) -> None:
    stem = stem_of(target)
    names = (target.with_name(f"{stem}.kept-{n}{target.name.removeprefix(stem)}") for n in count(1))
    kept = target.rename(next(name for name in names if not name.exists()))
    note(f"{target.name} was edited, or made by something else, so the old file is kept as {kept.name}.")
