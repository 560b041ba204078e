"""Random trees that keep the training rows in their leaves, and boosted trees."""

from rarekin.trees.forest.boosted import BoostedTrees, Lesson
from rarekin.trees.forest.boosting import Pace
from rarekin.trees.forest.forest import Forest
from rarekin.trees.forest.growing import Trials

__all__ = ["BoostedTrees", "Forest", "Lesson", "Pace", "Trials"]
