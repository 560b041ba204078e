"""The command line: options in, library calls, printing.

`--help` imports every module here, so each command imports the rest of rarekin inside its function.
"""

import gc
import os
import signal
import sys
from pathlib import Path

from rarekin.cli.app import app

_OBJECTS_BETWEEN_SWEEPS = 20_000


def main() -> None:
    # A stream that was closed, as by `2>&-`, is None.
    sys.stdout, sys.stderr = (stream or Path(os.devnull).open("w") for stream in (sys.stdout, sys.stderr))  # noqa: SIM115
    # A request to stop unwinds like Ctrl-C, so that half-written temporary files are removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Numba's tables and our own modules last to the end. Sweeping them for garbage again and again, and once
    # more on the way out, would be a fifth of what a short run adds to its imports.
    gc.set_threshold(_OBJECTS_BETWEEN_SWEEPS)
    try:
        app(prog_name="rarekin")
    finally:
        gc.freeze()
