# ALIAS
from rarekin.scoring.thresholds import DecisionRule as Rule
from rarekin.scoring.thresholds import Goal, rule_for

__all__ = ["Goal", "Rule", "rule_for"]
