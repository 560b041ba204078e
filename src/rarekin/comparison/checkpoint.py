"""Keeps each finished trial in a file, so that an interrupted comparison can go on where it stopped."""

import json
import os
import pickle
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import joblib
import sklearn

from rarekin import __version__
from rarekin.comparison.runner import Trial, TrialResult
from rarekin.core import files
from rarekin.core.errors import RarekinError
from rarekin.estimators.methods import MethodSpec
from rarekin.scoring.metrics import Scores
from rarekin.tables.inputs import columns_of
from rarekin.tables.labeled import LabeledTable

_HEADER = b'{"rarekin checkpoint": 1}\n'


class Checkpoint:
    """A file of JSON lines that only grows. Each is filed under a digest of all that its result rests on."""

    def __init__(self, path: str | os.PathLike[str], trials: Sequence[Trial]) -> None:
        self._path = Path(path)
        files.check_writable(path)
        self._keys = _keys(trials)
        with self._path.open("ab+") as file:
            file.seek(0)
            start = file.read(len(_HEADER))
            if not _HEADER.startswith(start):
                raise RarekinError(f"{path} is not a checkpoint, so it was left alone. Choose another name.")
            lines = file.readlines()
            # A kill may have cut the header or the last line short.
            file.write(_HEADER[len(start) :] + (b"\n" if lines and not lines[-1].endswith(b"\n") else b""))
        self._saved: dict[str, TrialResult] = {}
        for line in lines:
            with suppress(ValueError, TypeError):
                key, scores, (fit, predict), notes = json.loads(line)
                seconds = float(fit), float(predict)
                self._saved[key] = TrialResult(Scores(*map(float, scores)), seconds, tuple(map(str, notes)))

    def finished(self) -> dict[int, TrialResult]:
        """By their index among the trials, the results that the file already holds."""
        return {number: self._saved[key] for number, key in enumerate(self._keys) if key in self._saved}

    def record(self, number: int, result: TrialResult) -> None:
        """A failure is not kept: its cause, such as a lack of memory, may be gone next time."""
        if result.scores is not None:
            entry = [self._keys[number], *result[:-1]]
            with self._path.open("ab") as file:
                file.write(json.dumps(entry).encode() + b"\n")


def _keys(trials: Sequence[Trial]) -> list[str]:
    tables = {data: _table_digest(data) for data in {trial.data for trial in trials}}
    methods = {name: _method_digest(c) for name, c in {t.spec.name: t.spec for t in trials}.items()}
    versions = (__version__, sklearn.__version__)
    keys = []
    for t in trials:
        tested = joblib.hash(t.test_fold == t.fold)
        keys.append(joblib.hash(repr((versions, tables[t.data], methods[t.spec.name], t.seed, tested))))
    return keys


def _table_digest(data: LabeledTable) -> str:
    """Of the contents, since equal frames need not pickle alike."""
    table, parts = columns_of(data.X), []
    for column, name in enumerate(table.names):
        kind = table.kind(column)
        contents = table.numbers([column]) if kind == "number" else repr(table.cells(column))
        parts.append((name, kind, joblib.hash(contents)))
    return str(joblib.hash(repr((parts, data.y.tolist(), data.positive, joblib.hash(data.groups)))))


def _method_digest(spec: MethodSpec) -> str:
    described = (spec.build(None, 0), spec.predicts_argmax)
    try:
        return str(joblib.hash(described))
    except (pickle.PicklingError, AttributeError, TypeError):  # It holds a lambda or a local class.
        return repr((type(described[0]).__qualname__, sorted(described[0].get_params().items())))
