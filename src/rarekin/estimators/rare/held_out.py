# ALIAS
from rarekin.scoring.out_of_fold import Basis, HeldOut
from rarekin.scoring.splits import MIN_CLASS_SIZE as FEWEST_ROWS
from rarekin.scoring.splits import time_split as latest_rows

__all__ = ["FEWEST_ROWS", "Basis", "HeldOut", "latest_rows"]
