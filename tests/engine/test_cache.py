"""No state of the compile cache changes an answer or stops a run, and Ctrl-C gets through a compilation."""

import errno
import importlib.util
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import numba
import pytest
from numba.core import codegen, event

from rarekin.engine import cache

SOURCE = """
from rarekin.engine.compiler import compiled

@compiled
def shifted(x):
    return x + {step}
"""


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Imports a module afresh, as a new process would, and returns its compiled function."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setattr(cache, "user_cache_dir", lambda *_: tmp_path / "user")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def start(step=1):
        (tmp_path / "loops.py").write_text(SOURCE.format(step=step))
        cache._digest_of_sources.cache_clear()
        spec = importlib.util.spec_from_file_location("loops", tmp_path / "loops.py")
        monkeypatch.setitem(sys.modules, "loops", module := importlib.util.module_from_spec(spec))
        spec.loader.exec_module(module)
        return module.shifted

    return start


def compilations(function, step=1):
    """Checks both signatures, and counts those that had to be compiled."""
    assert [function(2), function(0.5)] == [2 + step, 0.5 + step]
    return function.stats.cache_misses.total()


def make_read_only(monkeypatch, *folders):
    """Root may write anywhere, whatever the permissions."""
    create = tempfile.TemporaryFile

    def refuse(dir):
        if Path(dir) in folders:
            raise PermissionError
        return create(dir=dir)

    monkeypatch.setattr(tempfile, "TemporaryFile", refuse)


DAMAGE = {
    "empty": lambda own, other: b"",
    "truncated": lambda own, other: own[: len(own) // 2],
    "one bit": lambda own, other: own[:2000] + bytes([own[2000] ^ 1]) + own[2001:],
    "zeros": lambda own, other: bytes(len(own)),
    "the other signature's": lambda own, other: other,
    "torn": lambda own, other: own[:1000] + other[1000:],
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_compiled_again_and_replaced(start, tmp_path, damage):
    assert compilations(start()) == 2
    first, second = tmp_path.rglob("*.nbc")
    first.write_bytes(DAMAGE[damage](first.read_bytes(), second.read_bytes()))
    assert compilations(start()) == 1
    assert compilations(start()) == 0


def test_a_folder_in_place_of_an_entry_is_passed_over(start, tmp_path):
    compilations(start())
    entry = next(tmp_path.rglob("*.nbc"))
    entry.unlink()
    entry.mkdir()
    assert compilations(start()) == 1


def test_code_of_other_sources_versions_or_cpus_is_not_used(start, tmp_path, monkeypatch):
    compilations(start())
    assert compilations(start(step=5), step=5) == 2
    (tmp_path / "callee.py").write_text("STEP = 1")
    assert compilations(start()) == 2
    monkeypatch.setattr(cache, "_VERSIONS", ("another Numba",))
    assert compilations(start()) == 2
    monkeypatch.setattr(codegen.CPUCodegen, "magic_tuple", lambda _: ("another", "CPU", ""))
    assert compilations(start()) == 2
    assert compilations(start()) == 0


def test_two_first_runs_that_overlap_keep_each_others_entries(start):
    first, second = start(), start()
    save = first._cache.save_overload
    first._cache.save_overload = lambda *entry: (second(0.5), save(*entry))
    first(2)
    assert compilations(start()) == 0


def test_a_full_disk_costs_only_time(start, tmp_path, monkeypatch):
    def refuse(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", refuse)
    assert compilations(start()) == 2
    assert not list((tmp_path / "__pycache__").iterdir())


def test_a_read_only_cache_is_used_and_new_entries_go_elsewhere(start, tmp_path, monkeypatch):
    start()(2)
    make_read_only(monkeypatch, tmp_path / "__pycache__")
    assert compilations(start()) == 1
    assert len(list((tmp_path / "user").rglob("*.nbc"))) == 1
    make_read_only(monkeypatch, tmp_path / "user" / "rarekin")
    assert compilations(function := start()) == 0
    assert function(1j) == 1 + 1j
    assert function.stats.cache_path is None


def test_numba_cache_dir_comes_first_and_may_be_no_folder(start, tmp_path, monkeypatch):
    compilations(start())
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "chosen"))
    assert compilations(start()) == 2
    assert len(list((tmp_path / "chosen").rglob("*.nbc"))) == 2
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "loops.py"))
    assert compilations(start()) == 0


@pytest.fixture
def press_ctrl_c():
    if sys.platform == "win32" or threading.current_thread() is not threading.main_thread():
        pytest.skip("Needs a signal to the main thread")

    def press():
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.2)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield press
    signal.signal(signal.SIGINT, before)


def test_ctrl_c_while_llvm_calls_back_is_raised(start, press_ctrl_c, monkeypatch):
    def set_compiled(library, compiled):
        if compiled:  # Only the ctypes callback that hands over the machine code does this.
            press_ctrl_c()
        vars(library)["_compiled"] = compiled

    function = start()
    with monkeypatch.context() as patch:
        spy = property(lambda library: vars(library)["_compiled"], set_compiled)
        patch.setattr(codegen.CPUCodeLibrary, "_compiled", spy, raising=False)
        with pytest.raises(KeyboardInterrupt):
            function(2)
    assert function(2) == 3


def test_ctrl_c_ends_a_compilation_early(start, press_ctrl_c):
    class Presser(event.Listener):
        def on_start(self, _):
            press_ctrl_c()

        def on_end(self, _):
            pass

    function = start()
    with event.install_listener("numba:compile", Presser()), pytest.raises(KeyboardInterrupt):
        function(2)
    assert not function.signatures
    assert function(2) == 3


def test_disabling_numba_spares_the_engine_and_holds_for_the_program(tmp_path):
    code = """
import numba, numpy as np
from rarekin.engine.kernels.distance_ops import normalize_rows
normalize_rows(np.array([[3.0, -4.0]]), units := np.empty((1, 2)))
print(units.tolist(), normalize_rows.stats.cache_misses.total(), type(numba.njit(lambda: 0)).__name__)
"""
    switches = {"NUMBA_DISABLE_JIT": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    run = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | switches, capture_output=True, text=True
    )
    assert run.stdout == "[[0.6, -0.8]] 1 function\n", run.stderr
