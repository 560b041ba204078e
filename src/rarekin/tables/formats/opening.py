"""Opens a file or standard input, unpacks it, and gives its bytes or its text."""

import bz2
import gzip
import io
import lzma
import os
import re
import shutil
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import IO, Any

from rarekin.core import limits
from rarekin.core.errors import RarekinError
from rarekin.core.files import name_of
from rarekin.core.formatting import format_first_n
from rarekin.core.notes import note, option
from rarekin.tables.options import Hints, ReadOptions

Location = str | os.PathLike[str]

_SAMPLE_BYTES = 8 << 20
# Given more to choose from, the detector takes mostly-ASCII Windows text for something else.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_COMPRESSIONS: dict[str, tuple[bytes, Callable[[Any], Any]]] = {
    "gzip": (rb"\x1f\x8b", gzip.open),
    "bzip2": (rb"BZh[1-9](1AY&SY|\x17rE8P\x90)", bz2.open),
    "xz": (rb"\xfd7zXZ\0", lzma.open),
}
_NO_TABLE = re.compile(r"(?i)readme|licen[cs]e|.*\.(md|pdf|docx?|html?|names|png|jpe?g)$")


@dataclass
class Source:
    """A table's bytes, with what the caller knows about them."""

    name: str
    options: ReadOptions
    hints: Hints
    start_characters: int
    content: IO[bytes]  # It can seek.
    share_read: Callable[[], float]
    path: str | None  # None for a pipe.
    # The name of its compression, if it has one.
    packing: str | None = None

    def head(self, size: int) -> bytes:
        self.content.seek(0)
        head = io.BytesIO()
        # In blocks: one read would reserve all of `size`, however short the file.
        while block := self.content.read(min(size - head.tell(), _SAMPLE_BYTES)):
            head.write(block)
        self.content.seek(0)
        return head.getvalue()

    @cached_property
    def start(self) -> str:
        """The first block of text. Asking for it decodes the source, which then gives no more bytes."""
        return self.block(self.start_characters)

    def block(self, characters: int) -> str:
        """The next text, in whole lines with their ends."""
        # Fixed-width exports pad with NUL, and each file that was joined on leaves a byte-order mark.
        return (self._text.read(characters) + self.line()).replace("\0", "").replace("\ufeff", "")

    def line(self) -> str:
        line = self._text.readline(limits.LINE_CHARACTERS + 1)
        if len(line) > limits.LINE_CHARACTERS:
            raise RarekinError(
                f"{self.name} has a line of more than {limits.LINE_CHARACTERS:,} characters, "
                "which is rarekin's limit. Check that it is a table."
            )
        return line

    def numbered_lines(self) -> Iterator[tuple[int, str]]:
        """Every line that isn't blank, stripped, with its number."""
        block, number = self.start, 0
        while block:
            for line in map(str.strip, io.StringIO(block, newline="")):
                number += 1
                if line:
                    yield number, line
            block = self.block(1 << 16)

    @contextmanager
    def as_file(self) -> Iterator[str]:
        """The path of a file that holds just the content, for a reader that jumps about in it."""
        if self.path and not self.packing:
            yield self.path
            return
        with tempfile.TemporaryDirectory() as folder, Path(folder, "table").open("wb") as file:
            while block := self.content.read(_SAMPLE_BYTES):
                file.write(block)
                what = f"Going by its start, the unpacked size of {self.name} in bytes"
                limits.require(
                    round(file.tell() / (self.share_read() or 1)), limits.UNPACKED_BYTES, what, "Unpack it."
                )
            file.close()
            yield file.name

    @cached_property
    def _text(self) -> io.TextIOWrapper:
        return io.TextIOWrapper(self.content, self.options.encoding or self._encoding(), newline="")

    def _encoding(self) -> str:
        from charset_normalizer import from_bytes

        sample = self.head(_SAMPLE_BYTES)
        if len(sample) == _SAMPLE_BYTES and (end := max(sample.rfind(b"\n"), sample.rfind(b"\r"))) > 0:
            sample = sample[: end + end % 2]  # Between two characters, in UTF-16 as well.
        # A table is no prose. Shown more than a character of it, the detector finds valid UTF-8 untidy.
        guess = from_bytes(sample, cp_isolation=_ENCODINGS, steps=1, chunk_size=1).best()
        if guess and guess.encoding.startswith("utf"):
            return guess.encoding
        if (learned := self.hints.layout.encoding) and not re.match("(?i)utf|ascii", learned):
            return learned
        if guess is None:
            raise RarekinError(
                f"{self.name} isn't a workbook, a Parquet file or text in a usual encoding. If it is text, "
                f"give its {option('encoding')}."
            )
        note(
            f"{self.name} was read as {guess.encoding}. If its letters look wrong, give {option('encoding')}."
        )
        return guess.encoding


@contextmanager
def opened(location: Location, options: ReadOptions, hints: Hints, start_characters: int) -> Iterator[Source]:
    """Open `location`, or standard input for "-", and name the file in whatever goes wrong with it."""
    from_stdin, name = os.fspath(location) == "-", name_of(location)
    path: str | None = os.fspath(Path(location).absolute())
    source = None
    try:
        with ExitStack() as stack:
            file: IO[bytes] = (
                sys.stdin.buffer if from_stdin else stack.enter_context(Path(location).open("rb"))
            )
            if from_stdin or not file.seekable():
                # On disk, a pipe can be sampled and measured like any file, and takes no memory.
                pipe, file, path = file, stack.enter_context(tempfile.TemporaryFile()), None
                shutil.copyfileobj(pipe, file)
            size = file.seek(0, os.SEEK_END)
            source = Source(name, options, hints, start_characters, file, lambda: file.tell() / size, path)
            if source.head(4) == b"PK\x03\x04" and zipfile.is_zipfile(file):
                source.packing = "zip"
                _open_member(source, stack)
            for packing, (magic, open_packed) in _COMPRESSIONS.items():
                if re.match(magic, source.head(10)):
                    source.content = stack.enter_context(open_packed(_SmallReads(source.content, size)))
                    source.packing = packing
                    break
            if not source.head(1):
                raise RarekinError(f"{name} is empty.")
            yield source
    except UnicodeError as error:
        raise RarekinError(
            f"{name} isn't {getattr(error, 'encoding', 'readable')} text throughout. Give its encoding, "
            f"such as {option('encoding', 'cp1252')}, or save it as UTF-8."
        ) from None
    except (FileNotFoundError, NotADirectoryError):
        raise RarekinError(f"There is no file {location}.") from None
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        if source and source.packing and not getattr(error, "errno", None):
            raise RarekinError(
                f"{name} is a damaged or incomplete {source.packing} file. Get a new copy."
            ) from None
        raise RarekinError(f"Can't read {location}: {getattr(error, 'strerror', None) or error}.") from error


class _SmallReads(io.RawIOBase):
    """Feeds a decompressor in small pieces, so that the share read foretells the unpacked size."""

    def __init__(self, file: IO[bytes], size: int) -> None:
        self._file, self._most = file, 16 + size // 1000

    def read(self, size: int = -1) -> bytes:
        return self._file.read(min(size, self._most))

    def seek(self, offset: int, whence: int = 0) -> int:
        return self._file.seek(offset, whence)

    def seekable(self) -> bool:
        return True


def _open_member(source: Source, stack: ExitStack) -> None:
    """Point `source` at the one table in its zip, unless the zip is a workbook."""
    archive = stack.enter_context(zipfile.ZipFile(source.content))
    if any(
        name in ("[Content_Types].xml", "content.xml") or name.startswith("xl/")
        for name in archive.namelist()
    ):
        source.packing = None
        return
    members = [
        m for m in archive.infolist() if not m.is_dir() and not re.search(r"(^|/)(\.|__MACOSX)", m.filename)
    ]
    members = [m for m in members if not _NO_TABLE.match(PurePosixPath(m.filename).name)] or members
    if len(members) != 1:
        listed = format_first_n([repr(member.filename) for member in members], 3)
        raise RarekinError(
            f"{source.name} is a zip of {len(members)} files ({listed}). Unpack it, and give one."
        )
    (member,) = members
    # zipfile bounds what one read unpacks only for Deflate.
    if member.flag_bits & 1 or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise RarekinError(
            f"{source.name} is a zip with a password or an unusual compression. Unpack it first."
        )
    source.content = content = stack.enter_context(archive.open(member))
    source.share_read = lambda: content.tell() / member.file_size
