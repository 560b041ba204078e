"""Class labels: their codes, and which of them is the positive one."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.multiclass import check_classification_targets

from rarekin.errors import RarekinError, did_you_mean


def encode_labels(y: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """The sorted classes, and each row's place among them."""
    check_classification_targets(y)
    classes, codes = np.unique(y, return_inverse=True)
    return classes, codes.astype(np.int64, copy=False)


def require_two_classes(classes: NDArray[Any], class_weights: NDArray[Any]) -> None:
    present = classes[class_weights > 0].tolist()
    if len(present) < 2:
        raise RarekinError(
            f"The training rows hold only one class ({present[0]!r}), so there is nothing to tell apart. "
            "Add rows of another class."
        )


def positive_class(classes: NDArray[Any], class_weights: NDArray[Any], pos_label: Any = None) -> int:
    """The place of `pos_label`, else of the rarest class. Among equally rare ones, the last."""
    labels = classes.tolist()
    if pos_label is None:
        weights = np.where(class_weights > 0, class_weights, np.inf)
        return int(np.flatnonzero(weights == weights.min())[-1])
    if pos_label not in labels:
        raise RarekinError(
            f"pos_label={pos_label!r} is not one of the classes."
            + did_you_mean(str(pos_label), map(str, labels))
        )
    return int(labels.index(pos_label))
