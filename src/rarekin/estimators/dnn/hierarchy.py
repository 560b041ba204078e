"""Merges classes whose densities rise and fall together into a tree of two-way choices."""

from typing import Any, NamedTuple

import numpy as np

from rarekin import notes
from rarekin.estimators.dnn.rule import Rule, Sample, Settings
from rarekin.estimators.labels import choose_positive, positive_class
from rarekin.estimators.voting import Array


class Choice(NamedTuple):
    """A rule, and the classes that each of its own classes stands for."""

    rule: Rule
    sides: list[list[int]]
    # Which of all the rows the rule holds, in its order.
    rows: Array


def merge_order(flat: Rule) -> Array:
    """Average linkage on correlation. Merge i joins classes or earlier merges, and is named classes + i."""
    from scipy.cluster.hierarchy import linkage

    covariance = np.cov(flat.densities.T, aweights=flat.sample.weights, ddof=0)
    deviations = np.sqrt(covariance.diagonal())
    deviations[deviations == 0] = 1
    unlike = 1 - covariance / np.outer(deviations, deviations)
    return np.asarray(linkage(unlike[np.triu_indices(len(unlike), 1)].clip(0), "average")[:, :2], np.int64)


def rarer_sides(codes: Array, weights: Array, merges: Array) -> list[int]:
    """Which side of each merge is the positive one, from every sample's class and weight."""
    members, rarer = [[single] for single in range(len(merges) + 1)], []
    for first, second in merges:
        members.append(members[first] + members[second])
        sides = np.isin(codes, members[second]).astype(np.int64)
        with notes.collected():  # The user has no say in these.
            rarer.append(choose_positive(np.arange(2), sides, weights * np.isin(codes, members[-1])))
    return rarer


def choices_of(
    sample: Sample, merges: Array, settings: Settings, learned: list[Any], positives: list[Any]
) -> list[Choice]:
    """One for each merge. Where its entry in `learned` is None, it is fitted."""
    members, choices = [[single] for single in range(len(sample.sizes))], []
    by_class = [np.arange(part.start, part.stop) for part in sample.parts]
    for merge, known, positive in zip(merges, learned, positives, strict=True):
        sides = [members[side] for side in merge]
        members.append(sides[0] + sides[1])
        rows = np.concatenate([by_class[member] for member in members[-1]])
        part = Sample(
            sample.rows[rows], sample.weights[rows], np.array([sample.sizes[s].sum() for s in sides])
        )
        rarer = positive_class(np.arange(2), part.class_weights) if positive is None else positive
        choices.append(Choice(Rule(part, rarer, settings, known), sides, rows))
    return choices


def rows_in_merges(sizes: Array, merges: Array) -> list[int]:
    counts = sizes.tolist()
    for first, second in merges:
        counts.append(counts[first] + counts[second])
    return list(counts[len(sizes) :])


def nested_labels(labels: list[Any], merges: Array) -> Any:
    nodes = list(labels)
    for first, second in merges:
        nodes.append((nodes[first], nodes[second]))
    return nodes[-1]
