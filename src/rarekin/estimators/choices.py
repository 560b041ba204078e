"""What `fit` decides by itself, so that its estimate holds on later rows. Each decision is a `Choice`.

By `code`, its `columns` and its `values` are:

- "time": the date of record. The `periods` that were scored forwards, the `share` of the rows in them, and
  their `start` in days since 1970.
- "fading": a code. The `half_life` of its rate, in the unit of the time, which is days for dates.
- "known_groups" and "new_groups": the repeated id, or no column for a chunk's `candidate_groups`. `known` and
  `new` are the average precision on rows of groups that the model has and hasn't seen, or NaN if too few were
  scored; the code says which the estimate is mostly about. Also `n_groups` and, with a time, the
  `known_share` of the later rows.
- "leak": a column that was left out. The share of the rare class that has it `filled`, and of the `others`.
- "serial": a column that was left out. No values.
- "copies": no column. The `rows` of the oversampled classes, and how many of them are `distinct`.
"""

from collections.abc import Sequence
from typing import Any

from rarekin.core.state import SavedState
from rarekin.estimators.protocols import Choice

CODES = ("time", "fading", "known_groups", "new_groups", "leak", "serial", "copies")


def export_choices(choices: Sequence[Choice]) -> list[dict[str, Any]]:
    return [
        {"code": code, "columns": list(columns), "values": dict(values)} for code, columns, values in choices
    ]


def restore_choices(state: SavedState) -> list[Choice]:
    choices = []
    for own in map(SavedState, state.values("choices", dict)):
        code, values = own.value("code", str), own.value("values", dict)
        is_sound = code in CODES and all(isinstance(value, float) for value in values.values())
        state.require(is_sound, "choices", "are unknown")
        choices.append(Choice(code, tuple(own.values("columns", str)), values))
    return choices
