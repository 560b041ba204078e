"""The command line: options in, library calls, printing.

`--help` imports every module here, so each command imports the rest of rarekin inside its function.
"""

import signal

from rarekin.cli.app import app


def main() -> None:
    # A request to stop unwinds like Ctrl-C, so that half-written temporary files are removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    app(prog_name="rarekin")
