from rarekin.tables.write import table_writer


def write_table(frame, path, **options):
    with table_writer(path, **options) as write:
        write(frame)
