"""Which columns of a table are not features, and what they are instead."""

from collections.abc import Sequence
from dataclasses import dataclass

from rarekin.core.arrays import Label
from rarekin.core.errors import RarekinError
from rarekin.core.notes import option
from rarekin.tables.names import normalize_name


@dataclass(frozen=True)
class Roles:
    """The columns that are not features, and the positive class. No targets means the table's default."""

    targets: Sequence[str] = ()
    positive: Label | None = None
    id: str | None = None
    drop: Sequence[str] = ()
    group: str | None = None
    time: str | None = None
    weight: str | None = None
    entities: Sequence[str] = ()

    @property
    def ids(self) -> list[str]:
        """The columns that name things, and are read character for character."""
        return list(dict.fromkeys(name for name in (self.id, self.group, *self.entities) if name is not None))

    def columns(self, features: Sequence[str]) -> list[str]:
        """All that a model keeps of its training table."""
        named = [self.id, *features, *self.targets, *self.ids, self.time, self.weight]
        return list(dict.fromkeys(name for name in named if name is not None))


def check_roles(roles: Roles, regression: bool) -> None:
    if len(roles.targets) > 1 and not regression:
        raise RarekinError(
            f"Give one {option('target')}. Only {option('method', 'knn-regressor')} takes several."
        )
    if roles.positive is not None and regression:
        raise RarekinError(
            f"{option('positive')} names a class, but this method predicts numbers. Leave it out."
        )
    numeric = [("time", roles.time), ("weight", roles.weight)]
    names = [("id", roles.id), ("group", roles.group), *(("entity", name) for name in roles.entities)]
    clashes = [
        *(("group", roles.group, "target", target) for target in roles.targets),
        *(("weight", roles.weight, "target", target) for target in roles.targets),
        *(("entity", entity, "target", target) for target in roles.targets for entity in roles.entities),
        *((role, name, *other) for role, name in numeric for other in names),
        (*numeric[0], *numeric[1]),
    ]
    for role, name, other_role, other_name in clashes:
        if same_column(name, other_name):
            raise RarekinError(
                f"Column {name!r} can't be both {option(role)} and {option(other_role)}. Leave one out."
            )


def same_column(name: str | None, other: str | None) -> bool:
    return name is not None and other is not None and normalize_name(str(name)) == normalize_name(str(other))
