"""The decorators through which all of rarekin's loops are compiled.

They compile even under `NUMBA_DISABLE_JIT`, since vector instructions have no form that Python could run. The
switch still holds for the program's own functions.
"""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial, wraps
from types import UnionType
from typing import Any, TypeVar, cast

import numba
from numba.core import event
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher
from numba.extending import overload
from numpy.typing import NDArray

from rarekin.engine.cache import CodeCache

F = TypeVar("F", bound=Callable[..., Any])
A = TypeVar("A", bound=NDArray[Any])

_CALLED_FROM_COMPILED = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
_INLINED = {**_CALLED_FROM_COMPILED, "_nrt": False, "forceinline": True}


class _Cancellation(event.Listener):  # type: ignore[misc]
    """Once requested, ends one thread's compilation at the start of its next compiler pass."""

    thread: int | None = None
    requested = False

    def on_start(self, _: object) -> None:
        if self.requested and threading.get_ident() == self.thread:
            raise KeyboardInterrupt

    def on_end(self, _: object) -> None:
        pass


def _off_the_main_thread(compile_for: Callable[..., Any], *arguments: Any) -> Any:
    """Python raises Ctrl-C in the main thread, and drops it if that is in one of LLVM's callbacks."""
    if threading.current_thread() is not threading.main_thread():
        return compile_for(*arguments)
    cancellation = _Cancellation()

    def run() -> Any:
        cancellation.thread = threading.get_ident()
        with event.install_listener("numba:run_pass", cancellation):
            return compile_for(*arguments)

    with ThreadPoolExecutor(1) as pool:
        try:
            return pool.submit(run).result()
        finally:
            cancellation.requested = True


def _with_jit_enabled(compile_for: Callable[..., Any], *arguments: Any) -> Any:
    """Numba's own library functions, which it builds when first needed, obey `NUMBA_DISABLE_JIT` too."""
    with global_compiler_lock:
        is_disabled, numba.config.DISABLE_JIT = numba.config.DISABLE_JIT, 0
        try:
            return compile_for(*arguments)
        finally:
            numba.config.DISABLE_JIT = is_disabled


def _dispatcher(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    """What `numba.njit` gives unless it is disabled."""
    return CPUDispatcher(function, targetoptions={"nopython": True, "boundscheck": None, **options})


def _cached(function: F, **options: Any) -> F:
    options |= {"nogil": True, "no_cfunc_wrapper": True, "error_model": "numpy"}
    dispatcher = _dispatcher(function, options)
    dispatcher._cache = CodeCache(function, options)
    dispatcher._compile_for_args = partial(
        _off_the_main_thread, _with_jit_enabled, dispatcher._compile_for_args
    )
    return cast(F, dispatcher)


def compiled(function: F) -> F:
    """Compile on first call, release the GIL, and keep the machine code between runs where possible."""
    return _cached(function)


def helper(function: F) -> F:
    """Compile a function that only compiled code calls. It is cached as part of its callers."""
    return cast(F, _dispatcher(function, _CALLED_FROM_COMPILED))


def kernel(function: F) -> F:
    """Like `compiled`, for code that allocates nothing: it then counts no references in its loops."""
    return _cached(function, _nrt=False)


def inlined(function: F) -> F:
    """A part of a `kernel`, merged into it so that vectors stay in registers."""
    return cast(F, _dispatcher(function, _INLINED))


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
