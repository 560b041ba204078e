import pytest
from typer.testing import CliRunner

from rarekin.cli.app import app


@pytest.fixture(scope="session")
def rarekin():
    """Runs the command in this process. The result has `exit_code`, `stdout` and `stderr`."""

    def run(*arguments, expect=0, stdin=None):
        result = CliRunner().invoke(app, list(map(str, arguments)), input=stdin, catch_exceptions=False)
        assert result.exit_code == expect, result.stderr
        return result

    return run
