"""Some members tell only two sides apart. They hold one contest for two classes, and else one for each."""

import numpy as np
from scipy.special import log_expit

from rarekin.arrays import Floats
from rarekin.estimators.rare.examples import Examples


def contenders(examples: Examples) -> list[int]:
    """The classes that each stand against the rest. Of two, it is the one with fewer rows."""
    if examples.n_classes == 2:
        return [int(examples.class_sizes.argmin())]
    return list(range(examples.n_classes))


def class_scores(log_odds: Floats, examples: Examples) -> Floats:
    """From (rows, contests) to (rows, classes)."""
    if examples.n_classes == 2:
        log_odds = log_odds * np.where(np.arange(2) == contenders(examples), 1, -1)
    return np.asarray(log_expit(log_odds))
