"""RareClassifier on the three suites: python -m benchmarks.rare_quality FOLDER [SEEDS]

It is held against its peers, against itself less each member, and against its own promises. Results are kept
in FOLDER; empty the folders named rare-* there after a change to the method.
"""

import sys
import warnings
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score, recall_score

from benchmarks import protocol, rare_peers
from benchmarks.measuring import print_header, print_row
from rarekin import RareClassifier, RarekinWarning
from rarekin.estimators.rare.ensemble import MEMBERS
from rarekin.scoring.stacking import SoftmaxStacker

PROMISED = {"auc": "auc", "ap": "average_precision", "f1": "f1"}


def ablation(ensemble, held_out_scores, new_scores, truth):
    """The average precision without each member, when the others are stacked afresh."""
    train, found = ensemble.train, {}
    for name in MEMBERS:
        kept = np.array(list(ensemble.members)) != name
        stacker = SoftmaxStacker.fit(held_out_scores[:, :, kept], train.codes, train.weights)
        logs = stacker.log_proba(new_scores[:, :, kept])
        found[f"without {name}"] = 100 * average_precision_score(truth, logs[:, 1] - logs[:, 0])
    return found


def trial(X, y, new, truth, seed):
    with mock.patch.object(SoftmaxStacker, "fit", wraps=SoftmaxStacker.fit) as stacking:
        model = RareClassifier(pos_label=1, random_state=seed).fit(X, y)
    proba, ensemble = model.predict_proba(new), model._predictor.model.ensemble
    found = protocol.scores(truth, proba[:, 1], model.decide(proba))
    if ensemble is None:
        return found
    # The intervals would take as long as the fit, and aren't needed.
    with mock.patch("rarekin.scoring.out_of_fold._DRAWS", (1, 1)):
        quality = model.quality_
    for score, name in PROMISED.items():
        found[f"promised {score}"] = 100 * getattr(quality, name).value
    found["recall"] = recall_score(truth, model.set_params(goal="recall=0.9").decide(proba))
    found["rare rows"] = int(y.sum() + truth.sum())
    if seed == 0:
        encoder, fitted = model._predictor
        if fitted.pockets is not None:  # The first stacker was another ensemble's.
            return found
        held_out_scores = stacking.call_args_list[0].args[0]
        points = fitted.features.transform(encoder.transform(model._read(new))).clip(*ensemble._range)
        found |= ablation(ensemble, held_out_scores, ensemble.scores(points, None), truth)
    return found


def main(folder, n_seeds=3):
    warnings.simplefilter("ignore", RarekinWarning)
    runs = [protocol.measured(partial(trial, seed=s), folder / f"rare-{s}") for s in range(n_seeds)]
    ours = pd.concat(runs).groupby(level=[0, 1]).mean()
    trees = protocol.measured(rare_peers.extra_trees, folder / "extra-trees")
    tuned = protocol.measured(rare_peers.tuned_catboost, folder / "catboost")

    print_header("AUC / average precision / F1", *protocol.parts())
    for name, results in (rare_peers.recorded() | {"catboost-tuned": tuned, "RareClassifier": ours}).items():
        print_row(name, *protocol.summary(results))
    for seed, run in enumerate(runs):
        print_row(f"seed {seed} alone", *protocol.summary(run))
    print_row("promised by fit", *protocol.summary(ours, [f"promised {score}" for score in PROMISED]))
    print()
    print_header("Brier score", *protocol.parts())
    for name, results in {"extra-trees": trees, "catboost-tuned": tuned, "RareClassifier": ours}.items():
        print_row(name, *protocol.summary(results, ["brier"]))
    print()
    print_header("Average precision, seed 0", *protocol.parts())
    for column in ("ap", *ours.filter(like="without")):
        print_row(column, *protocol.summary(runs[0], [column]))
    recalls = ours.loc[ours["rare rows"] >= 100, "recall"]
    print(f"\nWith recall=0.9, on the {len(recalls)} tables of 100 or more rare rows: ", end="")
    print(f"a mean recall of {recalls.mean():.3f}, from {recalls.min():.3f} to {recalls.max():.3f}.")


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
