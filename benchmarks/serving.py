"""`rarekin serve` on the loopback address: python -m benchmarks.serving [speed] [memory]

speed: one row a request, against a bare FastAPI route around CatBoost; then while the desk learns; then for
an event log. memory: the server's resident size over 100,000 requests, or as many as fit in ten minutes.
"""

import http.client
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import polars as pl
import psutil

from benchmarks.measuring import print_header, print_row

TOKEN = os.urandom(16).hex()
HEADERS = {"authorization": f"Bearer {TOKEN}", "content-type": "application/json"}
ROUNDS, REQUESTS = 10, 200
MEMORY_REQUESTS, MOST_SECONDS = 100_000, 600


def bare_server(path, port):
    """With no token, and a plain list for CatBoost. /predict also has no validation and no thread."""
    import uvicorn
    from catboost import CatBoostClassifier
    from fastapi import FastAPI, Request
    from fastapi.responses import JSONResponse
    from pydantic import BaseModel

    app, model = FastAPI(), CatBoostClassifier().load_model(path)
    names, codes = model.feature_names_, model.get_cat_feature_indices()
    gaps = ["" if at in codes else np.nan for at in range(len(names))]

    class Body(BaseModel):
        rows: list[dict]

    def answer(rows):
        cells = [
            [gap if row[name] is None else row[name] for name, gap in zip(names, gaps, strict=True)]
            for row in rows
        ]
        return {"rows": model.predict_proba(cells, thread_count=1).tolist()}

    @app.post("/predict")
    async def quickest(request: Request):
        return JSONResponse(answer((await request.json())["rows"]))

    @app.post("/usual")
    def usual(body: Body):
        return answer(body.rows)

    uvicorn.run(app, host="127.0.0.1", port=int(port), log_level="error", access_log=False)


class Client:
    def __init__(self, port):
        self.port, self._connection = port, http.client.HTTPConnection("127.0.0.1", port, timeout=100)

    def post(self, path, body):
        """The milliseconds that it took."""
        text, start = json.dumps(body).encode(), time.perf_counter()
        self._connection.request("POST", path, text, HEADERS)
        response = self._connection.getresponse()
        answer = response.read()
        assert response.status == 200, answer
        return 1000 * (time.perf_counter() - start)

    def score(self, rows, path="/predict"):
        self._connection.close()  # The server may have dropped an idle one.
        return [self.post(path, {"rows": [row]}) for row in rows]


@contextmanager
def started(*arguments):
    """A client and the process, once the server answers. The port is its last argument."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", *map(str, [*arguments, port])]
    process = psutil.Popen(command, env=os.environ | {"RAREKIN_TOKEN": TOKEN}, stderr=subprocess.DEVNULL)
    try:
        for _ in range(1000):
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0 or process.poll() is not None:
                    break
            time.sleep(0.1)
        yield Client(port), process
    finally:
        process.kill()
        process.wait()


def loans(folder):
    import rarekin
    from rarekin import datasets

    table = rarekin.read_table(datasets.path("credit_data")).sample(fraction=1, shuffle=True, seed=0)
    past, new = table[500:], table[:500].drop("class")
    rarekin.fit(past, "class").model.save(folder / "loans.rarekin")
    new.write_csv(folder / "new.csv")
    return past, new.to_dicts()


def print_times(name, times, bare=None):
    ratio = "" if bare is None else f"{np.median(times) / np.median(bare):.2f}"
    print_row(name, f"{len(times):,}", *(f"{each:.2f}" for each in np.quantile(times, [0.5, 0.99, 1])), ratio)


def speed(folder):
    from catboost import CatBoostClassifier

    past, rows = loans(folder)
    X = past.drop("class").with_columns(pl.col(pl.String).fill_null(""))
    texts = X.select(pl.col(pl.String)).columns
    peer = CatBoostClassifier(cat_features=texts, verbose=False, allow_writing_files=False)
    peer.fit(X.to_pandas(), past["class"].to_list()).save_model(str(folder / "peer.cbm"))
    print_header("One row", "Requests", "Median ms", "99th percentile", "Longest", "Ratio of medians")
    with (
        started("benchmarks.serving", "bare", folder / "peer.cbm") as (bare, _),
        started("rarekin", "serve", folder / "loans.rarekin", folder / "new.csv", "--port") as (ours, _),
    ):
        routes = [(bare, "/predict"), (bare, "/usual"), (ours, "/predict")]
        rounds = [[each.score(rows[:REQUESTS], path) for each, path in routes] for _ in range(1 + ROUNDS)]
        theirs, usual, own = np.hstack(rounds[1:])
        print_times("FastAPI and CatBoost, at their quickest", theirs)
        print_times("as a plain `def` with a typed body", usual, theirs)
        print_times("rarekin serve", own, theirs)
        for row in range(1, 21):
            ours.post("/verdicts", {"id": row, "verdict": "no"})
        with ThreadPoolExecutor(1) as pool:
            learning, times = pool.submit(Client(ours.port).post, "/learn", {}), []
            while not learning.done() and len(times) < MEMORY_REQUESTS:
                times += ours.score(rows[:20])
        print_times(f"while it learns, for {learning.result() / 1000:.1f} s", times, theirs)
    print_times("an event log of 20,000 rows, stored in SQLite", event_log(folder))


def event_log(folder, n_rows=20_500):
    import rarekin

    random = np.random.default_rng(0)
    fraud = random.random(n_rows) < 0.03
    log = pl.DataFrame(
        {
            "second": np.sort(random.integers(0, 5_000_000, n_rows)),
            "card": [f"C{number}" for number in random.integers(0, 300, n_rows)],
            "amount": random.lognormal(3 + fraud, 0.5).round(2),
            "fraud": fraud,
        }
    )
    rarekin.fit(log[:-500], "fraud", time="second", entity="card").model.save(folder / "log.rarekin")
    with started("rarekin", "serve", folder / "log.rarekin", "--port") as (client, _):
        return client.score(log[-500:].drop("fraud").to_dicts())[1:]


def memory(folder):
    rows, end = loans(folder)[1], time.monotonic() + MOST_SECONDS
    print_header("Requests", "Resident MB")
    with started("rarekin", "serve", folder / "loans.rarekin", "--port") as (client, process):
        for done in range(500, MEMORY_REQUESTS + 1, 500):
            # Every request brings a category that the server hasn't seen.
            client.score([row | {"Job": f"job {done + at}"} for at, row in enumerate(rows)])
            if done == 500 or done % 20_000 == 0:
                print_row(f"{done:,}", f"{process.memory_info().rss / 1e6:.1f}")
            if time.monotonic() > end:
                break


if __name__ == "__main__":
    if sys.argv[1:2] == ["bare"]:
        bare_server(*sys.argv[2:])
    else:
        warnings.simplefilter("ignore")
        for name in sys.argv[1:] or ["speed", "memory"]:
            with tempfile.TemporaryDirectory() as scratch:
                {"speed": speed, "memory": memory}[name](Path(scratch))
