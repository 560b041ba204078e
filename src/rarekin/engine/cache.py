"""The on-disk cache of machine code. No state of it can change an answer or stop a run.

Numba's own keeps an index that points to numbered files, and writes the two apart with no lock, so a race or
a failed write can leave one signature with another's code. Here there is no index. An entry is one file,
named by a hash of all that its code depends on, and starting with a checksum of that key and the code.
Whatever fails the checksum is compiled again.
"""

import hashlib
import inspect
import pickle
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.misc.appdirs import user_cache_dir

from rarekin import __version__
from rarekin.core.errors import RarekinError
from rarekin.core.files import replacing

_VERSIONS = __version__, numba.__version__, llvmlite.__version__, np.__version__, sys.version


class CodeCache(NullCache):  # type: ignore[misc]
    """Stands in for the cache of one function's Numba dispatcher.

    The key covers every source in the function's folder, so compiled code may call only code from there.
    """

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        source = Path(inspect.getfile(function))
        self._name = f"{source.stem}.{function.__name__}"
        self._key = function.__module__, self._name, _digest_of_sources(source.parent), options, _VERSIONS
        self._beside_source = source.parent / "__pycache__"

    @property
    def cache_path(self) -> str | None:
        """The folder that new entries go to, if any can be written."""
        return next((str(folder) for folder in self._folders() if _is_writable(folder)), None)

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Looks in the folder that entries are written to, and in the read-only ones before it."""
        context.refresh()
        name, key = self._entry(signature, context.codegen())
        for folder in self._folders():
            with suppress(OSError):
                entry = (folder / name).read_bytes()
                if entry == _sealed(key, code := entry[len(key) :]):
                    return CompileResult._rebuild(context, *pickle.loads(code))
            if _is_writable(folder):
                break
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        # Code with dynamic globals holds addresses of this process.
        if (folder := self.cache_path) and not result.library.has_dynamic_globals:
            name, key = self._entry(signature, result.codegen)
            entry = _sealed(key, serialize.dumps(result._reduce()))
            with suppress(OSError, RarekinError), replacing(Path(folder, name)) as file:
                file.write(entry)

    def _entry(self, signature: Any, codegen: Any) -> tuple[str, bytes]:
        """The file's name, and the key."""
        target = codegen.magic_tuple(), numba.config.OPT, numba.config.BOUNDSCHECK
        key = hashlib.sha256(repr((self._key, target, tuple(map(str, signature)))).encode())
        return f"{self._name}-{key.hexdigest()[:20]}.nbc", key.digest()

    def _folders(self) -> list[Path]:
        """In Numba's order of preference."""
        chosen = [Path(numba.config.CACHE_DIR, "rarekin")] if numba.config.CACHE_DIR else []
        return [*chosen, self._beside_source, Path(user_cache_dir("numba", False), "rarekin")]


def _sealed(key: bytes, code: bytes) -> bytes:
    return hashlib.sha256(key + code).digest() + code


@cache
def _digest_of_sources(folder: Path) -> str:
    """Taken on import, so that it is of the code that runs even if the package is then upgraded."""
    paths = [*sorted(folder.glob("[!.]*.py")), *Path(__file__).parent.glob("compiler.py")]
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


def _is_writable(folder: Path) -> bool:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True
