"""rarekin on Dask: any fitted estimator over many queries, and neighbours and densities over many rows."""

from importlib.util import find_spec

if not (find_spec("dask") and find_spec("distributed")):
    raise ModuleNotFoundError(
        "Work on a cluster needs Dask. Install it, here and on each worker, with: "
        'pip install "rarekin[dask]"',
        name="distributed",
    )

from rarekin.cluster.executor import Executor
from rarekin.cluster.inference import predict
from rarekin.cluster.sharded import (
    ShardedKernelDensity,
    ShardedKNeighborsClassifier,
    ShardedKNeighborsRegressor,
    ShardedNearestNeighbors,
)

__all__ = [
    "Executor",
    "ShardedKNeighborsClassifier",
    "ShardedKNeighborsRegressor",
    "ShardedKernelDensity",
    "ShardedNearestNeighbors",
    "predict",
]
