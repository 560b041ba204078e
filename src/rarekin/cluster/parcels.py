"""What is costly to set up, a model or an index, in a form that is cheap for Dask to move or to spill."""

import pickle
from collections.abc import Callable
from functools import partial
from threading import Lock
from typing import Any, Generic, TypeVar

import cloudpickle
import dask
from distributed import Client

import rarekin
from rarekin.cluster.connection import large_tasks_allowed, require_version

Content = TypeVar("Content")


class Parcel(Generic[Content]):
    """Calls `make` in the first task that needs the content. Only `make` travels.

    Unpickling the content itself would build its index in the worker's event loop, which stalls the worker.
    Dask places and spills by `size`, the bytes held once open. `version` is the client's rarekin.
    """

    def __init__(self, make: Callable[[], Content], size: int, version: str) -> None:
        self._make, self._size, self._version = make, size, version
        self._content: Content | None = None
        self._lock = Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._make, self._size, self._version)

    def __sizeof__(self) -> int:
        return self._size

    def opened(self) -> Content:
        with self._lock:
            if self._content is None:
                # This worker may have joined after the cluster was checked.
                require_version("A worker", rarekin.__version__, self._version)
                self._content = self._make()
            return self._content


def sent(client: Client | None, model: Any) -> Any:
    """A parcel of `model` as it is now, to give to any number of tasks. Each worker fetches it once.

    It is a task's result, so unlike scattered data it outlives any worker.
    """
    pickled = cloudpickle.dumps(model)
    parcel = Parcel(partial(pickle.loads, pickled), 2 * len(pickled), rarekin.__version__)
    task = dask.delayed(parcel, traverse=False)
    if client is None:
        return task
    with large_tasks_allowed():
        return client.persist(task)
