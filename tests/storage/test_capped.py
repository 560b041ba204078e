"""Model files in a process with a cap on memory, CPU time or the size of what it writes."""

import subprocess
import sys
import zipfile

import pytest

from rarekin.storage.archive import COMPRESSED_UP_TO_MANIFEST_BYTES, MANIFEST

pytest.importorskip("resource")

LOADER = """
import resource, sys
resource.setrlimit(resource.RLIMIT_CPU, (120, 120))
if sys.platform == "linux":
    resource.setrlimit(resource.RLIMIT_DATA, (3 << 29, 3 << 29))
from rarekin import RarekinError, load
for path in sys.argv[1:]:
    try:
        load(path)
    except RarekinError as error:
        print(error)
"""
ON_A_FULL_DISK = """
import resource, sys
import numpy as np
from rarekin import NearestNeighbors, RarekinError, save
model = NearestNeighbors().fit(np.random.default_rng(0).normal(size=(2000, 5)))
resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000))
try:
    save(model, sys.argv[1])
except RarekinError as error:
    print(error)
"""


def run(script, *paths):
    # With -B, since a cap on files would cut Python's own cached bytecode short.
    return subprocess.check_output([sys.executable, "-B", "-c", script, *paths], text=True).splitlines()


def test_a_small_file_cannot_cost_much_through_its_manifest(tmp_path):
    most = COMPRESSED_UP_TO_MANIFEST_BYTES // 3 - 20
    models = {
        "[" + "[]," * 10 * most + "[]]": "its manifest unpacks to 39 MB, and the limit is 4 MB",
        "[" + "{}," * most + "{}]": "doesn't describe an estimator",
        "[" * most + "]" * most: "damaged",
    }
    paths = [tmp_path / f"{number}.rarekin" for number in range(len(models))]
    for path, model in zip(paths, models, strict=True):
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            archive.writestr(MANIFEST, f'{{"format_version":1,"model":{model}}}')
    for said, expected in zip(run(LOADER, *paths), models.values(), strict=True):
        assert expected in said


def test_a_full_disk_leaves_the_old_model_and_nothing_else(tmp_path):
    old = tmp_path / "m.rarekin"
    old.write_text("the old model")
    assert run(ON_A_FULL_DISK, old) == [f"Can't write {old}: File too large. Nothing was changed."]
    assert list(tmp_path.iterdir()) == [old]
    assert old.read_text() == "the old model"
