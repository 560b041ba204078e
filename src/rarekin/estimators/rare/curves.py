# ALIAS
from rarekin.scoring.metrics import ThresholdCurve


class Ranking(ThresholdCurve):
    flagged = ThresholdCurve.cumulative
