"""Runs a comparison's trials through joblib, with a checkpoint and a progress bar."""

import warnings
from concurrent.futures import BrokenExecutor
from contextlib import closing
from typing import Any

from joblib import Parallel, delayed
from joblib.parallel import BACKENDS, get_active_backend

from rarekin import progress
from rarekin.engine.threads import thread_count
from rarekin.errors import RarekinError
from rarekin.evaluation.checkpoint import Checkpoint
from rarekin.evaluation.trials import Outcome, Trial, attempt, load_code
from rarekin.evaluation.worker_start import start_worker
from rarekin.notes import note

_OVERHEAD_IN_CELLS = 10_000  # What any fit costs, however small its table. It steadies the progress bar.


def process_count(n_jobs: int | None) -> int:
    """None is what `joblib.parallel_config` says, else one for each CPU."""
    return thread_count(get_active_backend()[1] if n_jobs is None else n_jobs)


def outcomes_of(trials: list[Trial], checkpoint: Checkpoint | None, n_jobs: int) -> list[Outcome]:
    done = checkpoint.finished() if checkpoint else {}
    if done:
        message = f"Resuming: {len(done):,} of the {len(trials):,} fits were finished earlier."
        note(message)
    # The largest tables go first, so that no process is left alone with one at the end.
    cells = [trial.data.X.shape[0] * trial.data.X.shape[1] + _OVERHEAD_IN_CELLS for trial in trials]
    waiting = sorted(set(range(len(trials))) - set(done), key=lambda number: (-cells[number], number))
    parallel = _pool([trials[number] for number in waiting], n_jobs)
    with progress.task("Comparing", sum(cells[n] for n in waiting)) as advance, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="joblib")  # After Ctrl-C it remarks on the unused results.
        try:
            with closing(parallel(delayed(attempt)(number, trials[number]) for number in waiting)) as results:
                for number, done[number] in results:
                    if checkpoint:
                        checkpoint.record(number, done[number])
                    advance(cells[number])
        except BrokenExecutor as error:
            raise RarekinError(
                "A worker process died, most likely for lack of memory. Try one job at a time (--jobs 1)."
            ) from error
    return [done[number] for number in range(len(trials))]


def _pool(trials: list[Trial], n_jobs: int) -> Parallel:
    options: dict[str, Any] = {}
    if isinstance(get_active_backend()[0], BACKENDS["loky"]):
        options["initializer"] = start_worker
        # Compiled here, the code is announced and made once, and the workers find it in the cache.
        for trial in trials:
            load_code(trial.contender)
    return Parallel(min(n_jobs, len(trials)) or 1, return_as="generator_unordered", batch_size=1, **options)
