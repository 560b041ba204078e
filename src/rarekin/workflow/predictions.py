from rarekin.workflow.predict import PREDICTION, unique_name  # ALIAS

apart = unique_name
__all__ = ["PREDICTION", "apart"]
