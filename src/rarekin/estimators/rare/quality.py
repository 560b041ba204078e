# ALIAS
from rarekin.scoring.out_of_fold import Estimate, Quality, quality_of

__all__ = ["Estimate", "Quality", "quality_of"]
