"""Random and boosted trees, whose answers can be traced to the training rows in their leaves."""

from rarekin.trees.forest.boosted import BoostedTrees, Lesson
from rarekin.trees.forest.boosting import Pace
from rarekin.trees.forest.forest import Forest
from rarekin.trees.forest.growing import Trials

__all__ = ["BoostedTrees", "Forest", "Lesson", "Pace", "Trials"]
