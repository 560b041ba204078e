"""Opens a file or standard input, as bytes or as text."""

import gzip
import io
import os
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, cast

from rarekin import limits
from rarekin.errors import RarekinError
from rarekin.notes import note

Location = str | os.PathLike[str]

_SAMPLE_BYTES = 8 << 20
# Given more to choose from, the detector takes mostly-ASCII Windows text for something else.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]


@dataclass(frozen=True)
class Source:
    name: str
    # Both can seek. They are one file, unless it is gzipped.
    stored: IO[bytes]
    content: IO[bytes]
    size: int

    def head(self, size: int = sys.maxsize) -> bytes:
        self.content.seek(0)
        head = io.BytesIO()
        # In blocks: one read would reserve all of `size`, however short the file.
        while block := self.content.read(min(size - head.tell(), _SAMPLE_BYTES)):
            head.write(block)
        self.content.seek(0)
        return head.getvalue()

    def share_read(self) -> float:
        return self.stored.tell() / self.size


class Text:
    """A source's text, in whole lines with their ends, none past the limit on length."""

    def __init__(self, source: Source, encoding: str | None) -> None:
        self.source = source
        self._file = io.TextIOWrapper(source.content, encoding or _detect_encoding(source), newline="")

    def line(self) -> str:
        line = self._file.readline(limits.LINE_CHARACTERS + 1)
        if len(line) > limits.LINE_CHARACTERS:
            raise RarekinError(
                f"{self.source.name} has a line of more than {limits.LINE_CHARACTERS:,} characters, "
                "which is rarekin's limit. Check that it is a table."
            )
        return line

    def block(self, characters: int) -> str:
        # Fixed-width exports pad with NUL, and each file that was joined on leaves a byte-order mark.
        return (self._file.read(characters) + self.line()).replace("\0", "").replace("\ufeff", "")


@contextmanager
def opened(location: Location) -> Iterator[Source]:
    """Open `location`, or standard input for "-", and name the file in whatever goes wrong with it."""
    from_stdin = os.fspath(location) == "-"
    name = "standard input" if from_stdin else Path(location).name
    try:
        with ExitStack() as stack:
            stored: IO[bytes] = sys.stdin.buffer if from_stdin else stack.enter_context(_open(Path(location)))
            if from_stdin or not stored.seekable():
                # On disk, a pipe can be sampled and measured like any file, and takes no memory.
                pipe, stored = stored, stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(pipe, stored)
            source = Source(name, stored, stored, stored.seek(0, os.SEEK_END))
            if source.head(2) == b"\x1f\x8b":
                content = stack.enter_context(gzip.GzipFile(fileobj=stored, mode="rb"))
                source = Source(name, stored, cast(IO[bytes], content), source.size)
            if not source.head(1):
                raise RarekinError(f"{name} is empty.")
            yield source
    except UnicodeError as error:
        raise RarekinError(
            f"{name} isn't {getattr(error, 'encoding', 'readable')} text throughout. Give its encoding, "
            "such as --encoding cp1252, or save it as UTF-8."
        ) from None
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise RarekinError(f"{name} is a damaged or incomplete gzip file. Get a new copy.") from None
    except OSError as error:
        raise RarekinError(f"Can't read {location}: {error.strerror or error}.") from error


def _open(path: Path) -> IO[bytes]:
    if not path.exists():
        raise RarekinError(f"There is no file {path}.")
    return path.open("rb")


def _detect_encoding(source: Source) -> str:
    from charset_normalizer import from_bytes

    sample = source.head(_SAMPLE_BYTES)
    if len(sample) == _SAMPLE_BYTES and (end := max(sample.rfind(b"\n"), sample.rfind(b"\r"))) > 0:
        sample = sample[: end + end % 2]  # Between two characters, in UTF-16 as well.
    # A table is no prose. Shown more than a character of it, the detector passes over valid UTF-8 as untidy.
    guess = from_bytes(
        sample, steps=1, chunk_size=1, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    ).best()
    if guess is None:
        raise RarekinError(
            f"{source.name} isn't a workbook, a Parquet file or text in a usual encoding. If it is text, "
            "give its encoding with --encoding."
        )
    if not guess.encoding.startswith("utf"):
        note(f"{source.name} was read as {guess.encoding} text. If its letters look wrong, give --encoding.")
    return guess.encoding
