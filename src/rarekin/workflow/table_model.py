from rarekin.workflow.model import TableModel as TableModel  # ALIAS
