import threading

import pytest

import rarekin
from rarekin.core import notes


def test_a_note_is_a_warning_at_the_users_own_line():
    with pytest.warns(rarekin.RarekinWarning, match="can't be reached") as seen:
        rarekin.RareClassifier("precision=1").fit([[row // 2] for row in range(40)], [0, 0, 0, 1] * 10)
    assert seen[0].filename == __file__


def test_each_thread_collects_its_own_notes(recwarn):
    both_listen, heard = threading.Barrier(2), {}

    def work(name):
        with notes.collected() as heard[name]:
            both_listen.wait()
            notes.note(name)
            both_listen.wait()

    threads = [threading.Thread(target=work, args=[name]) for name in "ab"]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert heard == {"a": ["a"], "b": ["b"]}
    assert not recwarn


def test_options_are_pythons_unless_another_spelling_is_installed():
    with notes.spelled_by(lambda name, value: f"--{name} {value}"):
        assert notes.option("dates", "dmy") == "--dates dmy"
    assert notes.option("dates", "dmy") == "dates='dmy'"
    assert notes.option("sheet") == "sheet"
