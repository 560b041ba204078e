"""The decorators through which all of rarekin's loops are compiled."""

import hashlib
import inspect
from collections.abc import Callable
from functools import cache, wraps
from pathlib import Path
from types import UnionType
from typing import Any, TypeVar, cast

import numba
from numba.extending import overload
from numpy.typing import NDArray

F = TypeVar("F", bound=Callable[..., Any])
A = TypeVar("A", bound=NDArray[Any])

_CALLED_FROM_COMPILED = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
_INLINED = {**_CALLED_FROM_COMPILED, "_nrt": False, "forceinline": True}


@cache
def _folder_digest(folder: Path) -> str:
    sources = b"".join(path.read_bytes() for path in sorted(folder.glob("*.py")))
    return hashlib.sha256(sources).hexdigest()[:10]


def _cached(function: F, **options: bool) -> F:
    # Numba's cache notices edits only to the function's own file, and names its files after the function.
    # So the name carries a digest of the whole folder, and compiled code calls only code from its own folder.
    function.__qualname__ += "_" + _folder_digest(Path(inspect.getfile(function)).parent)
    options |= {"nogil": True, "no_cfunc_wrapper": True}
    try:
        return cast(F, numba.njit(function, error_model="numpy", cache=True, **options))
    except RuntimeError:  # Neither the package nor the home folder can be written.
        return cast(F, numba.njit(function, error_model="numpy", **options))


def compiled(function: F) -> F:
    """Compile on first call, release the GIL, and keep the machine code between runs where possible."""
    return _cached(function)


def helper(function: F) -> F:
    """Compile a function that only compiled code calls. It is cached as part of its callers."""
    return cast(F, numba.njit(function, **_CALLED_FROM_COMPILED))


def kernel(function: F) -> F:
    """Like `compiled`, for code that allocates nothing: it then counts no references in its loops."""
    return _cached(function, _nrt=False)


def inlined(function: F) -> F:
    """A part of a `kernel`, merged into it so that vectors stay in registers."""
    return cast(F, numba.njit(function, **_INLINED))


def variant_of(generic: Callable[..., Any], kind: type | UnionType) -> Callable[[F], F]:
    """Make this what kernels run for `generic` when its first argument is this `kind` of named tuple."""

    def register(function: F) -> F:
        @wraps(function)
        def choose(first: Any, *_: Any) -> F | None:
            return function if issubclass(first.instance_class, kind) else None

        overload(generic, jit_options=_INLINED, strict=False)(choose)
        return function

    return register


def read_only(array: A) -> A:
    """A view that can't be written. Numba compiles once for those and once more for writable arrays."""
    view = array.view()
    view.flags.writeable = False
    return view
