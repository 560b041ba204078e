"""Reaches a cluster, refuses one that can't do the work, and broadcasts models to it."""

import asyncio
import pickle
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pkgutil import resolve_name
from threading import Lock
from typing import Any, Generic, TypeVar

import cloudpickle
import dask
from distributed import Client, Future, KilledWorker, Security, get_client, rpc
from distributed.client import ClosedClientError
from distributed.comm import CommClosedError

import rarekin
from rarekin import __version__
from rarekin.core.errors import RarekinError
from rarekin.core.notes import note

Content = TypeVar("Content")

SECONDS_TO_CONNECT = 5
SECONDS_FOR_A_WORKER = 10


def checked_client() -> Client | None:
    """The client that Dask would use, if there is one, once its cluster is known to run this rarekin."""
    try:
        client = get_client()
    except ValueError:
        return None
    _check_versions(client)
    return client


@contextmanager
def connected(address: str) -> Iterator[Client]:
    """A client of a cluster with workers. A failure of the cluster in the block becomes a `RarekinError`."""
    _require_scheduler(address)
    client = Client(address, timeout=SECONDS_TO_CONNECT, set_as_default=False)
    try:
        try:
            client.wait_for_workers(1, SECONDS_FOR_A_WORKER)
        except TimeoutError:
            raise RarekinError(
                f"The scheduler at {address} has no workers. Start one with: dask worker {address}"
            ) from None
        _check_versions(client)
        yield client
    except KilledWorker as error:
        raise RarekinError(
            "Every worker that tried one of the batches died. Look in the workers' logs; they may need more "
            "memory."
        ) from error
    except (CancelledError, ClosedClientError, CommClosedError) as error:
        raise RarekinError(f"The scheduler at {address} was lost, or it cancelled the work.") from error
    finally:
        client.close()


def result_of(future: Future) -> Any:
    """Waits however long it takes, since workers may be on their way, but says so if there are none."""
    while True:
        try:
            return future.result(SECONDS_FOR_A_WORKER)
        except TimeoutError:
            if future.done():
                return future.result()
        if not future.client.nthreads():
            note("The cluster has no workers left. Waiting for one to join.")


def large_tasks_allowed() -> AbstractContextManager[Any]:
    """Dask would advise scattering what is large, but scattered data dies with its worker."""
    allowed: AbstractContextManager[Any]
    allowed = dask.config.set({"distributed.admin.large-graph-warning-threshold": sys.maxsize})
    return allowed


def require_version(process: str, found: str | Exception, wanted: str) -> None:
    if found != wanted:
        has = f"rarekin {found}" if isinstance(found, str) else f"no rarekin that works ({found})"
        raise RarekinError(
            f"{process} has {has}, and the client has {wanted}. Install the same version throughout the "
            "cluster, and start it again."
        )


def _require_scheduler(address: str) -> None:
    """`Client` would wait for ever on a port that accepts the call and says nothing."""

    async def kind_of_server() -> str:
        async with rpc(address, connection_args=Security().get_connection_args("client")) as server:
            return str((await server.identity())["type"])

    refusal = RarekinError(
        f"No Dask scheduler answers at {address!r}. Check that `dask scheduler` is running, and give the "
        "address that it prints, such as tcp://HOST:8786."
    )
    try:
        kind = asyncio.run(asyncio.wait_for(kind_of_server(), SECONDS_TO_CONNECT))
    except Exception as error:  # Another program's answer can fail in any way, even as a MemoryError.
        raise refusal from error
    if kind in ("Worker", "Nanny"):
        raise refusal


def _check_versions(client: Client) -> None:
    # Asked through the standard library, since a process with no rarekin could not unpickle code of ours.
    question = resolve_name, "rarekin:__version__"
    for address, answer in client.run(*question, on_error="return").items():
        # A worker that can't be reached has just died, which costs only time.
        if not isinstance(answer, OSError):
            require_version(f"The worker at {address}", answer, __version__)
    try:
        found = client.run_on_scheduler(*question)
    except (ImportError, AttributeError) as error:
        found = error
    require_version("The scheduler", found, __version__)


class LazyHandle(Generic[Content]):
    """A model or an index that is cheap for Dask to move or spill: only `make` travels, to be called on use.

    Unpickling the content itself would build its index in the worker's event loop, which stalls the worker.
    Dask places and spills by `size`, the bytes held once made. `version` is the client's rarekin.
    """

    def __init__(self, make: Callable[[], Content], size: int, version: str) -> None:
        self._make, self._size, self._version = make, size, version
        self._content: Content | None = None
        self._lock = Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._make, self._size, self._version)

    def __sizeof__(self) -> int:
        return self._size

    def get(self) -> Content:
        with self._lock:
            if self._content is None:
                # This worker may have joined after the cluster was checked.
                require_version("A worker", rarekin.__version__, self._version)
                self._content = self._make()
            return self._content


def broadcast(client: Client | None, model: Any) -> Any:
    """A handle to `model` as it is now, to give to any number of tasks. Each worker fetches it once.

    It is a task's result, so unlike scattered data it outlives any worker.
    """
    pickled = cloudpickle.dumps(model)
    handle = LazyHandle(partial(pickle.loads, pickled), 2 * len(pickled), rarekin.__version__)
    task = dask.delayed(handle, traverse=False)
    if client is None:
        return task
    with large_tasks_allowed():
        return client.persist(task)
