"""Find the rare class in a table, and see the past rows most like each new one."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rarekin.core import forks as forks
from rarekin.core import registry

__version__ = "0.2.0"

# Names load on first use, so that importing rarekin costs neither Numba nor scikit-learn.
_MODULES = {name: module for name, module in registry.ESTIMATORS.items() if module != registry.RIVALS} | {
    "File": "rarekin.tables.sources",
    "Model": "rarekin.workflow.model",
    "Sql": "rarekin.tables.sql",
    "RarekinError": "rarekin.core.errors",
    "RarekinWarning": "rarekin.core.errors",
    "compare": "rarekin.comparison.compare",
    "fit": "rarekin.workflow.model",
    "load": "rarekin.workflow.saving",
    "read_table": "rarekin.tables.read",
    "save": "rarekin.workflow.saving",
    "write_report": "rarekin.reports.writing",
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
    from rarekin.reports.writing import write_report as write_report
    from rarekin.tables.encoder import TableEncoder as TableEncoder
    from rarekin.tables.read import read_table as read_table
    from rarekin.tables.sources import File as File
    from rarekin.tables.sql import Sql as Sql
    from rarekin.workflow.model import Model as Model
    from rarekin.workflow.model import fit as fit
    from rarekin.workflow.saving import load as load
    from rarekin.workflow.saving import save as save
else:

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module 'rarekin' has no attribute {name!r}")
        return getattr(import_module(_MODULES[name]), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
