"""Each finding in a sentence or two, with what to do about it."""

from rarekin.checks.table import Finding
from rarekin.core.formatting import format_first_n
from rarekin.core.notes import option


def describe(finding: Finding) -> str:
    code, columns, values = finding
    names = list(map(repr, columns))
    match code:
        case "id":
            return (
                f"Column {names[0]} looks like an id: nearly every row has a value of its own, and a model "
                f"can learn nothing lasting from that. If it names the rows, give it to {option('id')}; "
                f"otherwise leave it out with {option('drop')}."
            )
        case "repeated_ids":
            return (
                f"{values['rows']:,} rows share their {names[0]} with another row, such as "
                f"{values['example']!r:.60} in {values['place']}. If such rows are of one customer or case, "
                f"the estimate will be too hopeful. Give the column to {option('group')} as well."
            )
        case "leak":
            return (
                f"{'Each of the columns' if names[1:] else 'Column'} {format_first_n(names, 5)} gives the "
                "target away: alone, its predictions are almost perfect. If it numbers sorted rows, or is "
                "filled in only once the outcome is known, that is a leak, and a model will fail on new "
                f"rows. Leave it out with {option('drop')}."
            )
        case "copies":
            return (
                f"{values['copies']:,} of the {values['rows']:,} rows of {values['label']!r} are copies. If "
                "the table was oversampled, its scores are too hopeful: use the original."
            )
        case "conflicts":
            return (
                f"{values['rows']:,} rows are duplicates with conflicting labels: they agree in every "
                f"column, yet differ in {names[0]}. See {' and '.join(values['places'])}. Correct the "
                "labels, or add a column that tells such rows apart."
            )
    sizes = [f"{n} {'row is' if n == 1 else 'rows are'} {label!r}" for label, n in values["counts"].items()]
    return (
        f"Only {format_first_n(sizes, 12)}. With so few, the model can only find rows much like those, and "
        "any estimate of its quality is rough. More examples would help most."
    )
