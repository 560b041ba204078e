"""Model files: a zip of one JSON manifest and plain arrays. Loading one runs no code from it."""

import os
from pathlib import Path

from sklearn.base import BaseEstimator

from rarekin.storage.model_file import opened_model, write_model

__all__ = ["load", "save"]


def save(model: BaseEstimator, path: str | os.PathLike[str]) -> None:
    """Write a fitted model to a file that later versions of rarekin and its dependencies can read.

    The file holds the training samples, so share it only as you would share those. An existing file is
    replaced only once the new one is complete.

    Parameters
    ----------
    model : estimator
        A fitted rarekin estimator, or a `Pipeline` of them. Resampling steps act only during `fit`, and are
        left out.
    path : str or path-like
        Where to write; by convention the name ends in `.rarekin`.

    Raises
    ------
    RarekinError
        If the model is not fitted, or holds another library's estimator or a function.

    See Also
    --------
    load : Read the file again.

    Examples
    --------
    >>> model = KNeighborsClassifier(n_neighbors=1).fit([[0], [1], [9]], ["ok", "ok", "fault"])
    >>> save(model, "model.rarekin")
    """
    write_model(Path(path), model)


def load(path: str | os.PathLike[str]) -> BaseEstimator:
    """Read a model that `save` or `rarekin fit` wrote. No code from the file is run.

    Parameters
    ----------
    path : str or path-like
        A model file of this or any earlier release.

    Returns
    -------
    estimator
        The fitted estimator, or scikit-learn `Pipeline`.

    Raises
    ------
    RarekinError
        If the file is no model file, is damaged, exceeds the size limits, or needs a newer rarekin.

    See Also
    --------
    save : Write such a file.

    Examples
    --------
    >>> save(KNeighborsClassifier(n_neighbors=1).fit([[0], [1], [9]], ["ok", "ok", "fault"]), "model.rarekin")
    >>> load("model.rarekin").predict([[8]]).tolist()
    ['fault']
    """
    with opened_model(Path(path)) as (model, _):
        return model
