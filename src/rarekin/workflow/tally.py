from rarekin.workflow.predict import Tally as Tally  # ALIAS
