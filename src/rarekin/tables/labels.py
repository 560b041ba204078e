"""Class labels: their checks, their codes, and which class is the positive one."""

from numbers import Real

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from rarekin.core import limits
from rarekin.core.arrays import Array, Floats, Integers, Label
from rarekin.core.errors import RarekinError
from rarekin.core.formatting import did_you_mean
from rarekin.core.notes import note, option
from rarekin.tables.targets import unknown_among

# Class weights within this ratio may have been meant to be equal: balancing weights get rounded, or are
# computed before a split. Within the second ratio, that is plain enough to need no note.
_ROUGHLY_EVEN, _EVEN = 1.25, 1.05


def check_labels(y: ArrayLike) -> Array:
    """Labels of one or more outputs, as an array of strings, booleans or finite numbers.

    Booleans and numbers held as objects, as pandas leaves them after `dropna`, get their own dtype.
    """
    if y is None:
        raise RarekinError("This estimator requires y to be passed, but the target y is None.")
    labels = np.asarray(y)
    # In a list that also holds strings, NumPy would spell out the numbers and the NaN.
    if labels.dtype.kind in "OST" or (labels.dtype.kind == "U" and isinstance(y, list | tuple)):
        objects = np.asarray(y, dtype=object)
        if not all(issubclass(kind, str) for kind in set(map(type, objects.flat))):
            labels = _as_numbers(objects)
        elif labels.dtype.kind == "T":
            labels = objects
    if labels.dtype.kind == "f" and np.isnan(labels).any():
        raise _missing_label(np.isnan(labels))
    return np.asarray(check_array(labels, ensure_2d=False, dtype=None, input_name="y"))


def encode_labels(y: ArrayLike) -> tuple[Array, Integers]:
    """Check the labels of one output. Returns the sorted classes, and each sample's index among them."""
    labels = column_or_1d(check_labels(y), warn=True)
    check_classification_targets(labels)
    classes, codes = np.unique(labels, return_inverse=True)
    if isinstance(classes[0], str) and not classes[0].strip() and len(classes) > 2:
        raise _missing_label(codes == 0)
    limits.require(len(classes), limits.CLASSES, "The number of classes")
    return classes, codes.astype(np.int64, copy=False)


def require_two_classes(classes: Array, class_weights: Array) -> None:
    present = classes[class_weights > 0].tolist()
    if len(present) < 2:
        raise RarekinError(
            f"The training rows hold only one class ({present[0]!r}), so there is nothing to tell apart. "
            "Add rows of another class."
        )


def positive_class(classes: Array, class_sizes: Array, pos_label: Label | None = None) -> int:
    """The index of `pos_label`, else of the smallest class that isn't empty; among equals, the last.

    A label that says "not known" is never the default. For samples that may have weights, call
    `choose_positive`.
    """
    labels = classes.tolist()
    if pos_label is None:
        unknown = unknown_among(labels) if classes.dtype.kind in "OU" else []
        is_real = np.array([label not in unknown for label in labels]) & (class_sizes > 0)
        sizes = np.where(is_real if is_real.any() else class_sizes > 0, class_sizes, np.inf)
        return int(np.flatnonzero(sizes == sizes.min())[-1])
    if pos_label not in labels:
        raise RarekinError(
            f"{option('pos_label', pos_label)} is not one of the classes."
            + did_you_mean(str(pos_label), map(str, labels))
        )
    return int(labels.index(pos_label))


def choose_positive(classes: Array, codes: Integers, weights: Floats, pos_label: Label | None = None) -> int:
    """The index of `pos_label`, else of the rarest class, given each sample's class and weight.

    The lightest class is the rarest, since weights may be counts. But where the weights even the classes
    out, the numbers of rows decide. Where the two disagree, a note says which class was taken.
    """
    rows = np.bincount(codes[weights > 0], minlength=len(classes))
    if pos_label is not None:
        return positive_class(classes, rows, pos_label)
    totals = np.bincount(codes, weights, len(classes)).astype(np.float64, copy=False)
    return positive_by_totals(classes, rows, totals)


def positive_by_totals(classes: Array, rows: Integers, weights: Floats) -> int:
    """`choose_positive`, given each class's number of rows and the sum of their weights."""
    totals = np.where(rows > 0, weights, np.inf)
    with np.errstate(over="ignore"):
        # Rounded, so that the order of a sum can't settle a tie.
        ratios = np.minimum(totals / totals.min(), 1e9).round(9)
    lightest = positive_class(classes, ratios)
    evened = ratios == 1
    if ratios[rows > 0].max() <= _ROUGHLY_EVEN:
        # Weights that are about as uneven as the rows, the other way round, are no attempt to balance them.
        evened |= ratios**4 <= rows[lightest] / np.maximum(rows, 1)
    chosen = positive_class(classes, ratios * (evened & (rows == rows[evened].min())))
    fewest, labels = positive_class(classes, rows), classes.tolist()
    if rows[chosen] > rows[fewest] or ratios[chosen] > _EVEN:
        other = labels[lightest if rows[chosen] == rows[fewest] else fewest]
        note(
            f"The class {labels[fewest]!r} has the fewest rows, but {labels[lightest]!r} has the least "
            f"weight. {labels[chosen]!r} is taken as the positive class. If you mean {other!r}, give "
            f"{option('pos_label', other)}."
        )
    return chosen


def _as_numbers(objects: Array) -> Array:
    is_missing = np.vectorize(_is_missing, otypes=[bool])(objects)
    if is_missing.any():
        raise _missing_label(is_missing)
    kinds = set(map(type, objects.flat))
    if not all(issubclass(kind, Real | np.bool_) for kind in kinds):
        raise RarekinError(
            f"Unknown label type: y holds objects of type {', '.join(sorted(k.__name__ for k in kinds))}. "
            "Make the labels all strings, all whole numbers or all booleans, as y.astype(str) does."
        )
    return np.array(objects.tolist())


def _is_missing(label: object) -> bool:
    # NaN and NaT differ from themselves, and pandas' NA answers a comparison with NA.
    return label is None or str(label != label) in ("True", "<NA>")


def _missing_label(is_missing: Array) -> RarekinError:
    return RarekinError(
        "Input y contains NaN, a blank or another missing value, first in row "
        f"{np.argwhere(is_missing)[0, 0]} (counted from 0). Give those rows a label, or drop them."
    )
