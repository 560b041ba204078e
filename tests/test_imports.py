import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import rarekin


def test_importing_rarekin_loads_no_heavy_library():
    code = "import sys, rarekin; print([m for m in ('numba', 'sklearn', 'polars') if m in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_no_class_name_stands_twice():
    sources = Path(rarekin.__file__).parent.rglob("*.py")
    text = "\n".join(path.read_text(encoding="utf-8") for path in sources)
    counts = Counter(re.findall(r"^\s*class _?(\w+)[(:]", text, re.MULTILINE))
    assert [name for name, count in counts.items() if count > 1] == []
