import subprocess
import sys


def test_importing_rarekin_loads_no_heavy_library():
    code = "import sys, rarekin; print([m for m in ('numba', 'sklearn', 'polars') if m in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
