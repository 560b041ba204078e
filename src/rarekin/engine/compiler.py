"""The decorators through which all of rarekin's loops are compiled."""

import hashlib
import inspect
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numpy.typing import NDArray

F = TypeVar("F", bound=Callable[..., Any])
A = TypeVar("A", bound=NDArray[Any])


@cache
def _folder_digest(folder: Path) -> str:
    sources = b"".join(path.read_bytes() for path in sorted(folder.glob("*.py")))
    return hashlib.sha256(sources).hexdigest()[:10]


def compiled(function: F) -> F:
    """Compile on first call, release the GIL, and keep the machine code between runs where possible.

    Numba's cache notices edits only to the function's own file, and names its files after the function. So
    the name carries a digest of the whole folder, and compiled code calls only code from its own folder.
    """
    function.__qualname__ += "_" + _folder_digest(Path(inspect.getfile(function)).parent)
    try:
        return cast(F, numba.njit(function, nogil=True, error_model="numpy", cache=True))
    except RuntimeError:  # Neither the package nor the home folder can be written.
        return cast(F, numba.njit(function, nogil=True, error_model="numpy"))


def helper(function: F) -> F:
    """Compile a function that only compiled code calls. It is cached as part of its callers."""
    return cast(F, numba.njit(function, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True))


def read_only(array: A) -> A:
    """A view that can't be written. Numba compiles once for those and once more for writable arrays."""
    view = array.view()
    view.flags.writeable = False
    return view
