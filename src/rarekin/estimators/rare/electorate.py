"""All that is learned from encoded rows: each class's probability, and each training row's part in it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from rarekin.arrays import Floats
from rarekin.estimators.rare.committee import Committee
from rarekin.estimators.rare.examples import Examples
from rarekin.estimators.rare.held_out import FEWEST_ROWS, HeldOut
from rarekin.estimators.rare.scarce import PlainDensities
from rarekin.estimators.rare.views import Points, Views
from rarekin.state import SavedState


@dataclass(frozen=True, eq=False)
class Electorate:
    """Classes that are not `learned` take their share by plain densities. The committee splits the rest."""

    views: Views
    examples: Examples
    learned: NDArray[np.bool_]
    committee: Committee | None

    @classmethod
    def fit(
        cls, examples: Examples, n_classes: int, random: np.random.Generator, n_jobs: int | None
    ) -> tuple[Self, HeldOut | None]:
        views = Views.fit(np.asarray(examples.rows, np.float64))
        examples = replace(examples, rows=views.of(examples.rows))
        learned = examples.units_by_class(n_classes) >= FEWEST_ROWS
        if learned.sum() < 2:
            return cls(views, examples, np.zeros(n_classes, bool), None), None
        chosen = learned[examples.codes]
        committee, own = Committee.fit(examples.take(chosen), random, n_jobs)
        proba = np.zeros((len(own), n_classes))
        proba[:, learned] = own
        held_out = HeldOut(
            proba, examples.codes[chosen], examples.weights[chosen], "rows", committee.examples.units
        )
        return cls(views, examples, learned, committee), held_out

    @cached_property
    def class_weights(self) -> Floats:
        return np.asarray(
            np.bincount(self.examples.codes, self.examples.weights, len(self.learned)), np.float64
        )

    @cached_property
    def _plain(self) -> PlainDensities | None:
        is_scarce = ~self.learned & (self.class_weights > 0)
        return PlainDensities(self.examples, is_scarce) if is_scarce.any() else None

    def proba(self, points: Points, n_jobs: int | None) -> Floats:
        if self._plain is None:
            proba, rest = np.zeros((len(points), len(self.learned))), np.ones((len(points), 1))
        else:
            proba = self._plain.proba(points, n_jobs)
            rest = proba[:, self.learned].sum(axis=1, keepdims=True)
        if self.committee is not None:
            proba[:, self.learned] = np.minimum(rest, 1) * self.committee.proba(points, n_jobs)
        return proba

    def votes(self, points: Points, n_jobs: int | None) -> Floats:
        """(points, examples): each class's probability, spread over its rows by how near they are."""
        codes = self.examples.codes
        votes = (
            np.zeros((len(points), len(codes))) if self._plain is None else self._plain.log_nearness(points)
        )
        if self.committee is not None:
            votes[:, self.learned[codes]] = self.committee.nearness(points)
        proba = self.proba(points, n_jobs)
        for code in np.flatnonzero(self.class_weights):
            near = votes[:, codes == code]
            shares = near / near.sum(axis=1, keepdims=True) if self.learned[code] else softmax(near, axis=1)
            votes[:, codes == code] = proba[:, [code]] * shares
        return votes

    @property
    def column_gains(self) -> Floats:
        """How much each encoded column helps to tell the classes apart."""
        return np.ones(len(self.views.sizes)) if self.committee is None else self.committee.gains

    def export(self) -> dict[str, Any]:
        saved = {"points": self.examples.rows, "codes": self.examples.codes, "weights": self.examples.weights}
        committee = {} if self.committee is None else self.committee.export()
        return saved | {"learned": self.learned} | self.views.export() | committee

    @classmethod
    def restore(cls, state: SavedState, n_columns: int, n_classes: int) -> Self:
        codes = state.indices("codes", ("examples",), n_classes)
        examples = Examples(
            state.array("points", ("examples", 2 * n_columns), np.float32, low=-1e6, high=1e6),
            codes,
            state.array("weights", ("examples",), low=5e-324, high=1e100),
            np.arange(len(codes)),
        )
        learned, present = (
            state.array("learned", (n_classes,), bool),
            np.bincount(codes, minlength=n_classes) > 0,
        )
        state.require(present.sum() > 1, "codes", "hold fewer than two classes")
        state.require(learned.sum() != 1 and present[learned].all(), "learned", "disagrees with the rows")
        committee = Committee.restore(state, examples.take(learned[codes])) if learned.any() else None
        return cls(Views.restore(state, n_columns), examples, learned, committee)
