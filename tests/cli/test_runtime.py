"""The command as a process of its own: start-up, signals and pipes."""

import ctypes
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import polars as pl
import pytest

from rarekin import RarekinError, __version__, load
from rarekin.cli import outputs, terminal
from rarekin.cli import progress as meters
from rarekin.core import notes, progress

COMMAND = [sys.executable, "-m", "rarekin"]
HEAVY = {"numba", "sklearn", "polars", "numpy", "matplotlib", "rich", "pydantic"}


def imported_by(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "rarekin", *map(str, arguments)]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return {line.rpartition("|")[2].strip() for line in log.splitlines()}


def test_python_dash_m_tells_the_version():
    assert subprocess.check_output([*COMMAND, "--version"], text=True).strip() == f"rarekin {__version__}"


@pytest.mark.parametrize("arguments", [["--help"], ["fit", "--help"]])
def test_help_imports_nothing_heavy(arguments):
    assert not imported_by(*arguments) & HEAVY


def test_predict_imports_only_what_it_needs(claims):
    unwanted = {
        "matplotlib",
        "jinja2",
        "imblearn",
        "sklearn.ensemble",
        "dask",
        "xlsxwriter",
        "rarekin.engine.trees.c45",
    }
    assert not imported_by("predict", claims.model("rare"), claims.new_file) & unwanted


def test_compiling_is_announced_once_and_only_when_it_happens(rarekin, claims, monkeypatch):
    import numba

    from rarekin import Model

    predict = ("predict", claims.model("knn"), claims.new_file)
    rarekin(*predict)
    assert "Compiling" not in rarekin(*predict).stderr

    def compiling(*arguments, prepare=Model._prepared):
        assert numba.njit(lambda: 1)() + numba.njit(lambda: 2)() == 3
        return prepare(*arguments)

    monkeypatch.setattr(Model, "_prepared", compiling)
    assert rarekin(*predict).stderr.count("Compiling") == 1


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_leaves_the_old_output_and_nothing_else(stop, claims, write, tmp_path):
    old = write("out.csv", "old")
    command = [*COMMAND, "predict", claims.model("knn"), "-", "-o", old]
    with subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        process.stdin.write("amount,age,channel,padding\n")
        for _ in range(2000):  # Until the first results are in a draft.
            if len(list(tmp_path.iterdir())) > 1:
                break
            process.stdin.write(f"900,40,web,{'x' * 1000}\n" * 100)
        time.sleep(0.5)
        process.send_signal(stop)
        assert process.wait(60) == 130
        assert process.stderr.read().endswith("Stopped. No file was left half-written.\n")
    assert list(tmp_path.iterdir()) == [old]
    assert old.read_text() == "old\n"


def test_a_reader_that_stops_early_causes_no_complaint(claims):
    command = [*COMMAND, "predict", claims.model("knn"), claims.new_file]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        process.stdout.close()
        assert "Error" not in process.stderr.read()


def test_the_page_is_written_though_nobody_reads_the_results(claims, write):
    command = [*COMMAND, "explain", claims.model("knn"), claims.new_file, "--report", "page.html"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        process.stdout.close()
    assert process.returncode == 0
    assert "100 riskiest of the 200 rows" in Path("page.html").read_text(encoding="utf-8")


@pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX shell")
@pytest.mark.parametrize("redirection", ["2>&1 | head -1", "2>&-"])
def test_the_model_is_saved_though_nobody_reads_the_messages(redirection, claims, write):
    command = shlex.join(map(str, [*COMMAND, *claims.fit, "--method", "knn"]))
    subprocess.run(["bash", "-o", "pipefail", "-c", f"{command} {redirection}"], check=True)
    assert load("past.rarekin").classes_.tolist() == ["fraud", "ok"]


@pytest.mark.parametrize("afterwards", [lambda: time.sleep(0.001), lambda: 1 / 0], ids=["work", "error"])
def test_ctrl_c_within_a_callback_from_c_still_stops_the_run(afterwards, rarekin, claims, write, monkeypatch):
    from rarekin.workflow import fit as fitting

    def compiling(*arguments, fit=fitting.train, **options):
        ctypes.CFUNCTYPE(None)(lambda: signal.default_int_handler(signal.SIGINT, None))()
        for _ in range(5000):
            afterwards()
        return fit(*arguments, **options)

    monkeypatch.setattr(fitting, "train", compiling)
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        rarekin(*claims.fit, "--method", "knn", expect=130)
    finally:
        signal.signal(signal.SIGINT, usual)
    assert not Path("past.rarekin").exists()


@pytest.mark.parametrize(
    ("name", "value", "typed"),
    [
        ("dates", "dmy", "--dates dmy"),
        ("text", ["post code", "b"], "--text 'post code' --text b"),
        ("keep_formulas", True, "--keep-formulas"),
        ("header", 0, "--header 0"),
        ("pos_label", None, "--positive"),
        ("n_neighbors", 3, "--set n_neighbors=3"),
    ],
)
def test_messages_name_flags_in_place_of_pythons_arguments(name, value, typed, rarekin, claims, monkeypatch):
    from rarekin.workflow import model

    def refusing(*_):
        raise RarekinError(f"Give {notes.option(name, value)}.")

    monkeypatch.setattr(model.Model, "load", refusing)
    assert rarekin("predict", "m.rarekin", claims.new_file, expect=2).stderr == f"Error: Give {typed}.\n"


def test_users_text_cannot_steer_the_terminal(rarekin, write):
    write("t.csv", "[bold]x [kg],a\x1b[2Jb,y", "1,1,\x1b]0;title\x07", "2,3,ok", "3,2,ok")
    said = rarekin("fit", "t.csv", "--target", "y", "--method", "dnn").stderr
    assert "\x1b" not in said
    assert "[bold]x [kg]" in said
    assert r"a\x1b[2Jb" in said
    assert terminal.printable("a\nb\u202e") == r"a\nb\u202e"


def test_results_that_go_to_a_terminal_cannot_steer_it(monkeypatch, capsys):
    results = pl.DataFrame({"id\x07": ["a\x1b[2J", None], "p": [0.5, 1]})
    outputs.write_tables([(results, None)], None, False, None, str)
    assert capsys.readouterr().out == "id\x07,p\na\x1b[2J,0.5\n,1.0\n"
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    outputs.write_tables([(results, None)], None, False, None, str)
    assert capsys.readouterr().out.split() == [r"id\x07,p", r"a\x1b[2J,0.5", ",1.0"]


def test_words_wrap_under_themselves_on_a_narrow_terminal(monkeypatch, capsys):
    monkeypatch.setenv("COLUMNS", "40")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    terminal.table([("Recall", "of the fraudulent claims are flagged by the model")])
    assert (
        capsys.readouterr().err == "  Recall  of the fraudulent claims are\n          flagged by the model\n"
    )


def test_a_slow_step_reports_for_a_task_that_has_no_pace_yet(monkeypatch, capsys):
    clock = iter([0, 30, 40])
    monkeypatch.setattr(meters, "time", type("Clock", (), {"monotonic": clock.__next__}))
    lines = meters.Lines()
    with lines.watch("Predicting", 1), lines.watch("Searching", 4) as advance:
        advance(1)
        advance(1)
    assert capsys.readouterr().err == "Searching: 50%, about 20 s left\n"


def test_long_work_reports_the_time_left_in_a_log(monkeypatch, capsys):
    clock = iter([0, 30, 40, 41])
    monkeypatch.setattr(meters, "time", type("Clock", (), {"monotonic": clock.__next__}))
    with progress.watched_by(meters.Lines().watch), progress.task("Predicting", 10) as advance:
        for _ in range(3):
            advance(1)
    assert capsys.readouterr().err == "Predicting: 20%, about 80 s left\n"


def test_long_work_draws_a_bar_on_a_terminal(monkeypatch, capsys):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(meters, "SECONDS_BEFORE_A_BAR", -1)
    with progress.watched_by(meters.Bars().watch), progress.task("Reading [kg]", 4) as advance:
        advance(1)
    assert "Reading [kg]" in capsys.readouterr().err
