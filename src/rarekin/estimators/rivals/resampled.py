"""A classifier that resamples its training rows first."""

from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state

from rarekin.estimators.labels import choose_positive, require_two_classes
from rarekin.estimators.neighbors import NearestNeighbors
from rarekin.estimators.rivals.nominal import Schema
from rarekin.estimators.rivals.rows import Integers, as_table, content_order, summed, take_rows, written_out
from rarekin.estimators.rivals.synthesis import extended
from rarekin.estimators.rivals.wrapper import Wrapper
from rarekin.estimators.validation import check_targets, require_choice, require_count, require_number
from rarekin.notes import note
from rarekin.tables.encoder import TableEncoder

_EDITORS = 3  # The number of neighbours that can vote a row out.


class ResampledClassifier(Wrapper):
    """Resamples the rows given to `fit`, and fits a classifier on the result. New rows are never resampled.

    It does what an imbalanced-learn `Pipeline` of a sampler and a classifier would. It also takes text, gaps
    and a single rare row where the classifier does, doesn't depend on the order of the rows, and explains
    its answers by the rows that it was given. `predict_proba` leans towards the rare class.

    Parameters
    ----------
    estimator : classifier, default=None
        None is `C45Classifier()`.
    sampling : {"smote", "under", "hybrid"}, default="smote"
        "smote" is `WekaSMOTE`. "under" keeps as many random rows of each class as the rarest has. "hybrid"
        is `WekaSMOTE`, after which rows of any class that their three nearest others outvote are dropped.
    percentage : float, default=300
        SMOTE's new rows for each 100 rare ones.
    k_neighbors : int, default=5
        SMOTE's number of neighbours.
    pos_label : label, default=None
        The class that SMOTE adds to. None is the rarest.
    random_state : int, RandomState or None, default=0
        Seeds the sampling.

    Attributes
    ----------
    estimator_ : classifier
        The classifier fitted on the resampled rows.
    classes_ : ndarray of shape (n_classes,)
    n_features_in_ : int
    feature_names_in_ : ndarray of str, shape (n_features_in_,)
    """

    def __init__(
        self,
        estimator: Any = None,
        sampling: str = "smote",
        percentage: float = 300,
        k_neighbors: int = 5,
        pos_label: Any = None,
        random_state: Any = 0,
    ) -> None:
        self.estimator = estimator
        self.sampling = sampling
        self.percentage = percentage
        self.k_neighbors = k_neighbors
        self.pos_label = pos_label
        self.random_state = random_state

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Resample, then fit. `sample_weight` repeats rows, so it must hold whole numbers."""
        self._require_learner()
        require_choice("sampling", self.sampling, "smote", "under", "hybrid")
        require_number("percentage", self.percentage, zero=True)
        require_count("k_neighbors", self.k_neighbors)
        X = as_table(X)
        self.classes_, self._codes, repeats = check_targets(self, X, y, sample_weight)
        sizes = summed(self._codes, repeats, len(self.classes_))
        require_two_classes(self.classes_, sizes)
        rare = choose_positive(self.classes_, self._codes, repeats, self.pos_label)

        schema = Schema.of(X, getattr(self._learner(), "categorical_features", None), repeats)
        values = schema.encode(X)
        gapped = np.flatnonzero(np.isnan(values).any(axis=1) & (repeats > 0))
        with_a_gap = take_rows(X, gapped[:1])
        order = content_order(values, self._codes, repeats)
        rows = written_out(order, repeats[order], "Resampling")
        random = check_random_state(self.random_state)
        if self.sampling == "under":
            rows = rows[_under_sampled(self._codes[rows], random)]
        X = take_rows(X, rows)
        if self.sampling != "under" and sizes[rare]:
            if sizes[rare] == 1:
                label = self.classes_.tolist()[rare]
                message = f"SMOTE had only one training row of {label!r}, so it copied that row."
                note(message)
            codes = self._codes[rows]
            X, origins = extended(
                X, schema, values[rows], codes, rare, self.percentage, self.k_neighbors, random
            )
            rows = rows[origins]
        if self.sampling == "hybrid":
            kept = _not_outvoted(X, self._codes[rows])
            X, rows = take_rows(X, kept), rows[kept]

        self.estimator_ = self._learner_for(rows).fit(X, self.classes_[self._codes[rows]])
        self._origins = rows
        if len(gapped):  # A learner that refuses gaps must do so even if the sampling happened to drop them.
            self.estimator_.predict(with_a_gap)
        return self

    def _learner_for(self, rows: Integers) -> Any:
        learner = self._new_learner(self._codes[rows])
        k = learner.get_params(deep=False).get("n_neighbors")
        if isinstance(k, Integral) and len(rows) <= int(k) and self.sampling != "smote":
            # With every row voting, each query would get the same answer.
            learner.set_params(n_neighbors=len(rows) - 1)
            message = f"Sampling left only {len(rows)} rows, so n_neighbors is {len(rows) - 1}, not {k}."
            note(message)
        return learner


def _under_sampled(codes: Integers, random: Any) -> Integers:
    from imblearn.under_sampling import RandomUnderSampler

    sampler = RandomUnderSampler(random_state=random)
    sampler.fit_resample(np.zeros((len(codes), 1)), codes)
    return np.sort(np.asarray(sampler.sample_indices_, np.int64))


def _not_outvoted(X: Any, codes: Integers) -> Integers:
    """The rows that edited nearest neighbours keeps, and every row of a class that it would wipe out."""
    from imblearn.under_sampling import EditedNearestNeighbours

    search = NearestNeighbors(n_neighbors=min(_EDITORS + 1, len(codes)))
    editor = EditedNearestNeighbours(sampling_strategy="all", n_neighbors=search, kind_sel="mode")
    editor.fit_resample(TableEncoder(scale=None).fit_transform(X), codes)
    kept = np.isin(np.arange(len(codes)), editor.sample_indices_)
    return np.flatnonzero(kept | ~np.isin(codes, codes[kept]))
