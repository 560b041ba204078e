import pickle
import time
import tracemalloc
import zipfile

import numpy as np
import polars as pl
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from rarekin import RarekinError, TableEncoder, load, save
from rarekin.core import limits
from rarekin.storage import archive

TABLE = pl.DataFrame({"size": [1.0, None, 3.0, 8.0], "colour": ["red", "red", "blue", None]})


@pytest.fixture
def saved(tmp_path):
    save(TableEncoder().fit(TABLE), tmp_path / "m.rarekin")
    return tmp_path / "m.rarekin"


def test_the_file_is_a_zip_of_one_manifest_and_plain_arrays(saved, parts_of):
    parts = parts_of(saved)
    assert parts.manifest["format_version"] == 3
    assert parts.manifest["model"]["$estimator"] == "TableEncoder"
    assert parts.manifest["model"]["columns"] == ["size", "colour"]
    assert all(parts.array(name).dtype.kind in "if" for name in parts.members)


def test_the_same_model_gives_the_same_bytes(saved, tmp_path, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 2e9)
    save(load(saved), tmp_path / "again.rarekin")
    assert (tmp_path / "again.rarekin").read_bytes() == saved.read_bytes()


def test_a_pipeline_keeps_its_steps_and_their_output(tmp_path):
    pipeline = make_pipeline(TableEncoder(scale=None), "passthrough", TableEncoder())
    pipeline.set_output(transform="polars").fit(TABLE)
    save(pipeline, tmp_path / "m.rarekin")
    assert load(tmp_path / "m.rarekin").transform(TABLE).equals(pipeline.transform(TABLE))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (TableEncoder(), "not fitted"),
        (StandardScaler().fit([[1.0]]), "StandardScaler is not one of rarekin's estimators"),
        (type("TableEncoder", (TableEncoder,), {})().fit(TABLE), "not one of rarekin's estimators"),
        (TableEncoder().fit(TABLE).set_params(scale=len), "scale is a function"),
    ],
)
def test_what_cannot_be_saved_is_refused_and_the_old_file_stays(model, message, saved):
    before = saved.read_bytes()
    with pytest.raises(RarekinError, match=message):
        save(model, saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


@pytest.mark.parametrize("content", [b"", b"a,b\n1,2\n", pickle.dumps({"a": 1})])
def test_a_foreign_file_is_called_one(content, saved):
    saved.write_bytes(content)
    with pytest.raises(RarekinError, match="is not a rarekin model file"):
        load(saved)


def test_a_foreign_zip_is_called_one(tmp_path):
    np.savez(tmp_path / "arrays.npz", a=[1])
    with pytest.raises(RarekinError, match="is not a rarekin model file"):
        load(tmp_path / "arrays.npz")


def test_a_newer_format_asks_for_an_upgrade(saved, parts_of):
    parts = parts_of(saved)
    parts.manifest = {"format_version": 4}
    with pytest.raises(RarekinError, match=r"newer rarekin.*Upgrade"):
        load(parts.write(saved))


@pytest.mark.parametrize("name", ["os.system", "Pipeline", "read_table"])
def test_only_listed_classes_are_built(name, saved, parts_of):
    parts = parts_of(saved)
    parts.manifest["model"]["$estimator"] = name
    with pytest.raises(RarekinError, match="doesn't have"):
        load(parts.write(saved))


def test_a_pickled_array_is_never_unpickled(saved, parts_of):
    parts = parts_of(saved)
    parts.set_array("arrays/0.npy", np.array([{"a": 1}], dtype=object))
    with pytest.raises(RarekinError, match="not plain numbers"):
        load(parts.write(saved))


@pytest.mark.parametrize(
    ("key", "array", "message"),
    [
        ("medians", np.zeros(5), "disagrees in size"),
        ("medians", np.zeros(1, np.float32), "holds float32"),
        ("kept", np.array([1]), "out of range"),
    ],
)
def test_arrays_that_disagree_are_refused(key, array, message, saved, parts_of):
    parts = parts_of(saved)
    parts.set_array(parts.manifest["model"]["state"][key]["$array"], array)
    with pytest.raises(RarekinError, match=message):
        load(parts.write(saved))


def test_every_truncation_is_refused(saved):
    whole = saved.read_bytes()
    for length in range(0, len(whole), 7):
        saved.write_bytes(whole[:length])
        with pytest.raises(RarekinError, match=saved.name):
            load(saved)


def test_a_small_file_that_unpacks_to_a_huge_one_is_refused_unread(saved):
    with (
        zipfile.ZipFile(saved, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as file,
        file.open("arrays/99.npy", "w") as member,
    ):
        for _ in range(1 + (archive.COMPRESSED_UP_TO_BYTES >> 20)):
            member.write(bytes(1 << 20))
    tracemalloc.start()
    try:
        with pytest.raises(RarekinError, match="unpacks to 257 MB, and the limit is 256 MB"):
            load(saved)
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("bound", ["COMPRESSED_UP_TO_BYTES", "COMPRESSED_UP_TO_MANIFEST_BYTES"])
def test_a_large_model_is_stored_uncompressed_and_opens(bound, tmp_path, monkeypatch):
    monkeypatch.setattr(archive, bound, 100)
    encoder = TableEncoder().fit(np.zeros((2, 500)))
    save(encoder, tmp_path / "m.rarekin")
    assert load(tmp_path / "m.rarekin").n_features_in_ == 500


@pytest.mark.parametrize("limit", ["MODEL_BYTES", "MANIFEST_BYTES"])
def test_the_stated_limits_hold_both_ways(limit, saved, monkeypatch):
    model = load(saved)
    monkeypatch.setattr(limits, limit, 100)
    with pytest.raises(RarekinError, match="the limit is"):
        load(saved)
    with pytest.raises(RarekinError, match="the limit is"):
        save(model, saved)
