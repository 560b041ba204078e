"""The search with everyone held to AVX2: python -m benchmarks.search_avx2 [CASE]..."""

import os
import subprocess
import sys

HELD_TO_AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+bmi,+bmi2,+lzcnt,+popcnt,+sse4.2",
    "OPENBLAS_CORETYPE": "Haswell",
    "FAISS_SIMD_LEVEL": "AVX2",
}

if __name__ == "__main__":
    code = "from benchmarks.search import TABLES, main; "
    code += f"main({sys.argv[1:]} or TABLES, only=['faiss', 'scikit-learn'])"
    subprocess.run([sys.executable, "-c", code], env=os.environ | HELD_TO_AVX2, check=True)
