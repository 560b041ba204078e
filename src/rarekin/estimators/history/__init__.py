"""Features of each entity's earlier rows in an event log."""

from rarekin.estimators.history.encoder import HistoryEncoder

__all__ = ["HistoryEncoder"]
