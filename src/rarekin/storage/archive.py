"""The container: a zip of `manifest.json` and numbered `.npy` arrays, validated as it is read."""

import json
import math
import zipfile
from collections.abc import Sequence
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from rarekin.core import limits
from rarekin.core.arrays import Array
from rarekin.core.errors import RarekinError

MANIFEST = "manifest.json"
ARRAY_KINDS = "biufMm"  # Booleans, numbers and times: nothing that NumPy would pickle.

_CHUNK_BYTES = 1 << 22
_HEADER_BYTES = 256

# A larger model is stored as it is: a small file can't then ask for much memory, and a large one opens fast.
COMPRESSED_UP_TO_BYTES = 256 << 20
# Once parsed, JSON can take fifty times its size.
COMPRESSED_UP_TO_MANIFEST_BYTES = 4 << 20


def array_name(number: int) -> str:
    return f"arrays/{number}.npy"


def write_archive(file: IO[bytes], manifest: dict[str, Any], arrays: Sequence[Array]) -> None:
    text = json.dumps(manifest, allow_nan=False, separators=(",", ":")).encode("ascii")
    total = len(text) + sum(array.nbytes + _HEADER_BYTES for array in arrays)
    _check_sizes(len(text), total, file_bytes=total)
    is_small = total <= COMPRESSED_UP_TO_BYTES and len(text) <= COMPRESSED_UP_TO_MANIFEST_BYTES
    packing = zipfile.ZIP_DEFLATED if is_small else zipfile.ZIP_STORED
    # Members opened by name carry a fixed date, so the same model gives the same bytes.
    with zipfile.ZipFile(file, "w", packing, compresslevel=1) as archive:
        with archive.open(MANIFEST, "w") as member:
            member.write(text)
        for number, array in enumerate(arrays):
            portable = np.asarray(array, dtype=array.dtype.newbyteorder("<"), order="C")
            with archive.open(array_name(number), "w", force_zip64=array.nbytes > 1 << 30) as member:
                npy.write_array(member, portable, version=(1, 0), allow_pickle=False)


class ArchiveReader:
    """Checks the declared sizes before it unpacks anything, and unpacks no more than was declared."""

    def __init__(self, archive: zipfile.ZipFile, file_bytes: int) -> None:
        members = archive.infolist()
        self._archive = archive
        self._unread = {member.filename: member for member in members}
        unpacked = sum(member.file_size for member in members)
        _check_sizes(self._unread[MANIFEST].file_size, unpacked, file_bytes)
        if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in members):
            raise RarekinError("it was packed again by another program")

    def manifest(self) -> Any:
        member = self._unread.pop(MANIFEST)
        with self._archive.open(member) as stream:
            return json.loads(stream.read(member.file_size))

    def with_arrays(self, packed: Any) -> Any:
        """A part of the manifest, with each array in the place of its name."""
        match packed:
            case {"$array": str(name)}:
                return self._array(name)
            case dict():
                return {key: self.with_arrays(item) for key, item in packed.items()}
            case list():
                return list(map(self.with_arrays, packed))
        return packed

    def _array(self, name: str) -> Array:
        # Each array is handed out once, or a small file could ask for the same large one again and again.
        if name not in self._unread:
            raise RarekinError(f"its array {name!r} is missing")
        member = self._unread.pop(name)
        with self._archive.open(member) as stream:
            if npy.read_magic(stream) != (1, 0):
                raise RarekinError(f"{name!r} is no plain array")
            shape, by_column, dtype = npy.read_array_header_1_0(stream)
            if dtype.kind not in ARRAY_KINDS or dtype.itemsize > 8:
                raise RarekinError(f"{name!r} holds {dtype}, not plain numbers")
            size = member.file_size - stream.tell()
            if min(shape, default=0) < 0 or math.prod(shape) * dtype.itemsize != size:
                raise RarekinError(f"{name!r} is not of the size that it declares")
            data = np.empty(size, np.uint8)
            for start in range(0, size, _CHUNK_BYTES):
                chunk = data[start : start + _CHUNK_BYTES]
                chunk.data[:] = stream.read(len(chunk))
        flat = (
            data != 0 if dtype.kind == "b" else data.view(dtype).astype(dtype.newbyteorder("="), copy=False)
        )
        return flat.reshape(shape, order="F" if by_column else "C")


def _check_sizes(manifest_bytes: int, total_bytes: int, file_bytes: int) -> None:
    for part, size, if_compressed, if_stored in (
        ("it", total_bytes, COMPRESSED_UP_TO_BYTES, limits.MODEL_BYTES),
        ("its manifest", manifest_bytes, COMPRESSED_UP_TO_MANIFEST_BYTES, limits.MANIFEST_BYTES),
    ):
        if size > (limit := min(if_stored, max(file_bytes, if_compressed))):
            raise RarekinError(f"{part} unpacks to {size >> 20:,} MB, and the limit is {limit >> 20:,} MB")
