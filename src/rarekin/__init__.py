"""Find the rare class in a table, and see the past rows most like each new one."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rarekin.core import forks as forks
from rarekin.core import registry

__version__ = "0.1.0"

# Names load on first use, so that importing rarekin costs neither Numba nor scikit-learn.
_MODULES = {name: module for name, module in registry.ESTIMATORS.items() if module != registry.RIVALS} | {
    "RarekinError": "rarekin.core.errors",
    "RarekinWarning": "rarekin.core.errors",
    "compare": "rarekin.comparison.compare",
    "load": "rarekin.storage",
    "read_table": "rarekin.tables.read",
    "save": "rarekin.storage",
    "write_report": "rarekin.reports.comparison_page",
}

__all__ = sorted(_MODULES)

if TYPE_CHECKING:
    from rarekin.comparison.compare import compare as compare
    from rarekin.core.errors import RarekinError as RarekinError
    from rarekin.core.errors import RarekinWarning as RarekinWarning
    from rarekin.estimators.amounts import RareRegressor as RareRegressor
    from rarekin.estimators.density import KernelDensity as KernelDensity
    from rarekin.estimators.detector import RareDetector as RareDetector
    from rarekin.estimators.dnn import DNNClassifier as DNNClassifier
    from rarekin.estimators.history import HistoryEncoder as HistoryEncoder
    from rarekin.estimators.neighbors import KNeighborsClassifier as KNeighborsClassifier
    from rarekin.estimators.neighbors import KNeighborsRegressor as KNeighborsRegressor
    from rarekin.estimators.neighbors import KNeighborsTransformer as KNeighborsTransformer
    from rarekin.estimators.neighbors import LocalOutlierFactor as LocalOutlierFactor
    from rarekin.estimators.neighbors import NearestNeighbors as NearestNeighbors
    from rarekin.estimators.rare import RareClassifier as RareClassifier
    from rarekin.reports.comparison_page import write_report as write_report
    from rarekin.storage import load as load
    from rarekin.storage import save as save
    from rarekin.tables.encoder import TableEncoder as TableEncoder
    from rarekin.tables.read import read_table as read_table
else:

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module 'rarekin' has no attribute {name!r}")
        return getattr(import_module(_MODULES[name]), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
