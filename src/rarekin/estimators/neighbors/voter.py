"""What the classifier and the regressor share: weighted rows, the choice of k, and the sums of votes."""

import math
from abc import ABCMeta, abstractmethod
from collections.abc import Callable
from copy import copy
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rarekin.arrays import as_repeats
from rarekin.engine.threads import gen_batches
from rarekin.errors import RarekinError
from rarekin.estimators.neighbors.ballots import Ballots, Poll
from rarekin.estimators.neighbors.searching import NeighbourSearch
from rarekin.estimators.neighbors.weighting import NAMES, Weights
from rarekin.estimators.parameters import require_choice, require_count
from rarekin.estimators.voting import Array, Voters, kth_reduced
from rarekin.notes import note
from rarekin.state import SavedState

# The most leave-one-out sums that are held at once. Past it, the ks are scored in several searches.
_SCORED_VALUES = 1 << 26


class NeighbourVoter(NeighbourSearch, metaclass=ABCMeta):
    weights: Weights
    max_neighbors: int
    scoring: Any

    # Set only on a copy that a scorer is handed, so that it answers without a search.
    _given_sums: Array | None = None

    @abstractmethod
    def _cast(self, voters: Voters) -> Ballots: ...

    @abstractmethod
    def _plain_score(self, sums: Array) -> float:
        """What `score` would give for these sums of the training rows."""

    @abstractmethod
    def _scored_targets(self) -> Array:
        """The targets to hand to a scorer, along with this copy of the estimator."""

    def _fit_rows(self, rows: Any, sample_weight: ArrayLike | None) -> None:
        self._seat(rows, as_repeats(sample_weight, rows.shape[0]))
        self.__dict__.pop("k_scores_", None)
        if self.n_neighbors == "auto":
            self.k_scores_ = self._score_every_k()
            # Rounded, so that a last digit can't decide between equal scores.
            self.n_neighbors_ = int(np.nan_to_num(self.k_scores_.round(12), nan=-math.inf).argmax()) + 1
        elif isinstance(self.n_neighbors, str):
            self.n_neighbors_ = self._all if self.n_neighbors == "all" else round(math.sqrt(self._all))
        else:
            self.n_neighbors_ = min(int(self.n_neighbors), self._all)
            if self.n_neighbors > self._all:
                message = f"n_neighbors is {self.n_neighbors}, but there are only {self._all} rows. All vote."
                note(message)

    def _seat(self, rows: Any, repeats: Array) -> None:
        if isinstance(self.n_neighbors, str):
            require_choice("n_neighbors, unless it is a number,", self.n_neighbors, "sqrt", "all", "auto")
        else:
            require_count("n_neighbors", self.n_neighbors)
        if not callable(self.weights):
            require_choice("weights, unless it is a function,", self.weights, *NAMES)
        require_count("max_neighbors", self.max_neighbors)
        self._build(rows, None if repeats.all() else np.flatnonzero(repeats))
        self._repeats, self._all = repeats, max(1, round(repeats.sum()))
        self._ballots = self._cast(Voters(self._index, repeats))

    def _k(self) -> int:
        """As in scikit-learn, a number that is set after `fit` takes effect at once."""
        if isinstance(self.n_neighbors, str):
            return self.n_neighbors_
        require_count("n_neighbors", self.n_neighbors)
        return min(int(self.n_neighbors), self._all)

    def _default_count(self, leaves_one_out: bool) -> int:
        return max(1, min(self._k(), self._index.n_rows - leaves_one_out))

    def _poll(self, X: Any) -> Poll:
        queries = self._queries(X)
        if X is None and self._all < 2:
            raise RarekinError("With 1 sample, no row is left once it is left out. Fit on more rows.")
        return Poll(queries, np.arange(queries.shape[0]) if X is None else None, self.weights, self.n_jobs)

    def _sums(self, X: Any) -> Array:
        if self._given_sums is not None:
            return self._given_sums
        poll, k = self._poll(X), self._k()
        if k >= self._all and not callable(self.weights):
            return self._ballots.of_everyone(poll)
        sums: Array = self._sums_for(poll, np.array([k], np.float64))[0]
        return sums

    def _sums_for(self, poll: Poll, ks: Array) -> Array:
        sums = np.empty((len(ks), poll.queries.shape[0], self._ballots.n_columns))
        for near, part in self._ballots.of_nearest(poll, ks):
            if self.metric == "precomputed":
                self._require_listed(poll.queries, kth_reduced(near, ks[-1]), ks[-1])
            sums[:, near.queries] = part
        return sums

    def _score_every_k(self) -> Array:
        poll, score = self._poll(None), self._scorer()
        ks = np.arange(1.0, min(self.max_neighbors, self._all - 1) + 1)
        at_once = max(1, _SCORED_VALUES // (len(self._repeats) * self._ballots.n_columns))
        return np.array(
            [score(sums) for some in gen_batches(len(ks), at_once) for sums in self._sums_for(poll, ks[some])]
        )

    def _scorer(self) -> Callable[[Array], float]:
        if self.scoring is None:
            return self._plain_score
        from sklearn.metrics import get_scorer

        scorer, answering = get_scorer(self.scoring), copy(self)
        targets = answering._scored_targets()
        weights = {} if (self._repeats == 1).all() else {"sample_weight": self._repeats}

        def score(sums: Array) -> float:
            answering._given_sums = sums
            return float(scorer(answering, self._index.rows, targets, **weights))

        return score

    def _export_state(self) -> dict[str, Any]:
        chosen = {"k": self._k(), "k_scores": getattr(self, "k_scores_", None)}
        return super()._export_state() | {"repeats": self._repeats} | chosen

    def _import_rows(self, rows: Any, state: SavedState) -> None:
        repeats = state.array("repeats", (rows.shape[0],), low=0, high=1e290)
        state.require(repeats.any(), "repeats", "gives no row a weight")
        self._seat(rows, repeats)
        self.n_neighbors_ = state.integer("k", 1, self._all)
        if state.has("k_scores"):
            self.k_scores_ = state.array("k_scores", ("ks",), finite=False)


def shares_of(sums: Array, totals: Array) -> Array:
    if np.count_nonzero(totals) < totals.size:
        raise RarekinError(
            "All the neighbours of some query have zero weight. Change weights or class_weight so that "
            "each query gets a vote."
        )
    shares: Array = sums / totals
    return shares
