import numpy as np
import pytest
from scipy.special import expit

from rarekin.engine.trees.extra_trees import ExtraTrees, SplitParams
from rarekin.engine.trees.oblivious_boosting import BoostedTrees, BoostingData, BoostingParams


def table(seed, n_rows=120):
    """Three columns of few values, so that rows tie; noisy classes; uneven weights."""
    random = np.random.default_rng(seed)
    rows = random.integers(0, 5, (n_rows, 3)).astype(np.float32)
    codes = np.digitize(rows[:, 0] - rows[:, 1] + random.normal(0, 0.7, n_rows), [0.5, 2])
    return rows, codes, random.uniform(0.5, 2, n_rows)


def leaf_of(nodes, node, row):
    while nodes.columns[node] >= 0:
        value = row[nodes.columns[node]] + nodes.slopes[node] * row[nodes.partners[node]]
        node = nodes.links[node] + (value > nodes.thresholds[node])
    return node


@pytest.mark.parametrize("seed", range(3))
def test_a_forest_votes_by_the_rows_of_its_bag_in_the_leaf_of_the_query(seed):
    (rows, codes, weights), random = table(seed), np.random.default_rng(seed)
    bags, queries = random.random((4, len(rows))) < 0.8, table(seed + 10, 15)[0] + np.float32(0.3)
    params = SplitParams(3, 0.5, np.arange(1.0, 4), np.full(3, -1))
    forest, _ = ExtraTrees.grow(rows, codes, weights, bags, params, random, 1)
    expected = np.zeros((len(queries), len(rows)))
    for root, bag in zip(forest.nodes.roots, bags, strict=True):
        leaves = np.array([leaf_of(forest.nodes, root, row) for row in rows])
        for query, votes in zip(queries, expected, strict=True):
            mates = bag & (leaves == leaf_of(forest.nodes, root, query))
            assert len(set(codes[mates])) == 1 or (rows[mates] == rows[mates][0]).all()
            votes += mates * weights / weights[mates].sum()
    np.testing.assert_allclose(forest.row_votes(queries), expected)
    np.testing.assert_allclose(forest.class_votes(queries, 1), expected @ np.eye(3)[codes])


def boosted(data, seed):
    params = BoostingParams(
        learning_rate=0.2,
        l2_regularization=1.0,
        n_candidates=6,
        subsample=60,
        oblique_share=0.5,
        adaptive_share=0.5,
    )
    (trees,), gains = BoostedTrees.grow(lambda _: data, [seed], (30, 3), params, np.full(3, 1 / 3), 1)
    return trees, gains


@pytest.mark.parametrize("seed", range(3))
def test_each_boosted_leaf_takes_a_damped_newton_step(seed):
    rows, codes, weights = table(seed)
    columns, truth, weights = rows.T.copy(), codes == 2, weights * (np.arange(len(rows)) % 5 > 0)
    trees, gains = boosted(BoostingData(columns, truth, weights), seed)
    start, moved = np.log((weights @ truth + 0.5) / (weights @ ~truth + 0.5)), np.zeros(len(truth))
    for first, second, slopes, thresholds, values in zip(*trees.trees, strict=True):
        leaves = [4, 2, 1] @ (columns[first] + slopes[:, None] * columns[second] > thresholds[:, None])
        proba = expit(start + moved)
        gradients = np.bincount(leaves, weights * (truth - proba), 8)
        hessians = np.bincount(leaves, weights * proba * (1 - proba), 8)
        np.testing.assert_allclose(values, 0.2 * np.clip(gradients / (hessians + 1), -5, 5), atol=2e-5)
        moved += values[leaves]
    np.testing.assert_allclose(trees.log_odds(rows), moved, atol=2e-5)
    assert gains.argmin() == 2


@pytest.mark.parametrize(("constraint", "rises"), [(0, True), (1, True), (-1, False)])
def test_boosted_trees_follow_an_effect_only_where_its_constraint_allows(constraint, rises):
    rows, codes, weights = table(0, 400)
    trees, _ = boosted(BoostingData(rows.T.copy(), codes == 2, weights, np.array([constraint, 0, 0])), 0)
    steps = trees.log_odds(rows + np.float32([1, 0, 0])) - trees.log_odds(rows)
    assert steps.mean() > 0.5 if rises else steps.max() < 0.02


@pytest.mark.parametrize(("rising", "rises"), [(-1, True), (1, True), (0, False)])
def test_a_forest_follows_an_effect_only_where_its_constraint_allows(rising, rises):
    random = np.random.default_rng(0)
    rows = random.normal(size=(400, 2)).astype(np.float32)
    params, bags = (
        SplitParams(2, 0.5, np.arange(1.0, 3), np.array([rising, -1]), 40),
        np.ones((20, 400), bool),
    )
    forest, _ = ExtraTrees.grow(rows, (rows[:, 0] > 0) * 1, np.ones(400), bags, params, random, 1)
    low, high = (forest.class_votes(rows * [0, 1] + [x, 0], 1)[:, 1].mean() / 20 for x in (-1, 1))
    assert high - low > 0.5 if rises else high - low < 0.05


def test_boosting_in_stages_gives_the_same_trees(monkeypatch):
    rows, codes, weights = table(0)
    data = BoostingData(rows.T.copy(), codes == 2, weights)
    whole, _ = boosted(data, 0)
    monkeypatch.setattr("rarekin.engine.trees.oblivious_boosting._ROWS_IN_A_STAGE", 500)
    staged, _ = boosted(data, 0)
    np.testing.assert_equal(tuple(staged.trees), tuple(whole.trees))
