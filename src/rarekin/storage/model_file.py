"""Writes and opens a whole model file: the estimator and, from `rarekin fit`, the record of its table."""

import os
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from rarekin import __version__
from rarekin.core.errors import RarekinError
from rarekin.core.files import PUBLIC, Access, replacing
from rarekin.core.state import SavedState
from rarekin.storage.archive import MANIFEST, ArchiveReader, write_archive
from rarekin.storage.codec import Packer, Unpacker
from rarekin.storage.migrations import migrate

FORMAT = 3


class _NotForThisVersion(RarekinError):
    """The file is no model, or a later one. Its message needs no word about damage."""


def write_model(
    path: Path,
    estimator: Any,
    table: Mapping[str, Any] | None = None,
    access: Access = PUBLIC,
    job: str | None = None,
) -> None:
    packer = Packer()
    with replacing(path, access, job) as file:
        try:
            manifest = {
                "format_version": FORMAT,
                "written_by": f"rarekin {__version__}",
                "model": packer.estimator(estimator),
                "table": packer.value(table, "the record of the table"),
            }
            write_archive(file, manifest, packer.arrays)
        except RarekinError as error:
            raise RarekinError(f"The model can't be saved: {str(error).rstrip('.')}.") from None


@contextmanager
def opened_model(path: Path) -> Iterator[tuple[Any, SavedState | None]]:
    """The estimator and the record of its table. Exceptions in the with-block are reported as damage."""
    with path.open("rb") as file:
        try:
            archive = _archive_in(file)
            manifest, unpacker = archive.with_arrays(_manifest_of(archive)), Unpacker()
            migrate(manifest)
            estimator = unpacker.estimator(manifest.get("model"))
            table = unpacker.value(manifest.get("table"))
            yield estimator, None if table is None else SavedState(dict(table))
        except _NotForThisVersion as error:
            raise RarekinError(f"{path} {error}") from None
        except (MemoryError, ImportError):
            raise
        except Exception as error:
            # zipfile, zlib, json and NumPy each have many exceptions for a damaged file.
            cause = (
                str(error).rstrip(".") if isinstance(error, RarekinError) else "it is damaged or cut short"
            )
            raise RarekinError(
                f"The model file {path} can't be used: {cause}. Copy it again, or fit the model anew."
            ) from error


def _archive_in(file: IO[bytes]) -> ArchiveReader:
    if file.read(2) != b"PK" or MANIFEST not in (archive := zipfile.ZipFile(file)).namelist():
        raise _foreign()
    return ArchiveReader(archive, file.seek(0, os.SEEK_END))


def _manifest_of(archive: ArchiveReader) -> dict[str, Any]:
    match manifest := archive.manifest():
        case {"format_version": int(version)} if version > FORMAT:
            raise _NotForThisVersion(
                f"comes from a newer rarekin: it has format {version}, and version {__version__} reads "
                f"up to format {FORMAT}. Upgrade rarekin to use it."
            )
        case {"format_version": int(version)} if version >= 1:
            return dict(manifest)
    raise _foreign()


def _foreign() -> RarekinError:
    return _NotForThisVersion("is not a rarekin model file. Give a file that `rarekin fit` or `save` wrote.")
