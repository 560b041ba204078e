from rarekin.workflow.model import open_table_model as open_table_model  # ALIAS
