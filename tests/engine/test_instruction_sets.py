"""The engine's tests again, compiled for older CPUs, whose vectors have other widths and instructions."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from llvmlite import binding

ROOT = Path(__file__).parents[2]
AVX2 = ["avx", "avx2", "fma", "bmi", "bmi2", "sse4.2"]
AVX512 = [*AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl"]

# One case of each kernel that uses vectors. Nearly all of their time goes into compiling.
CASES = [
    "test_neighbors.py::test_nearest_equals_the_direct_sum[2]",
    "test_neighbors.py::test_nearest_equals_the_direct_sum[1.5]",
    "test_neighbors.py::test_rows_that_float32_cannot_tell_apart_are_scanned_in_float64[2]",
    "test_metrics.py",
    "test_quantization.py",
    "test_densities.py::test_log_sums_are_within_the_tolerance[gaussian]",
    "test_densities.py::test_log_sums_are_within_the_tolerance[cosine]",
    "test_counts.py",
]
CPUS = {
    # Without VNNI, only the prefilter differs from the newest CPUs' code.
    "skylake-avx512": (AVX512, 256, ["test_quantization.py"]),
    "haswell": (AVX2, 64, CASES),
    "generic": ([], 32, CASES),
}


@pytest.mark.parametrize("cpu", CPUS)
def test_the_engine_is_exact(cpu):
    features, vector_bytes, cases = CPUS[cpu]
    if not all(map(binding.get_host_cpu_features().get, features)):
        pytest.skip("This CPU lacks those instructions")
    target = {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": ",".join(f"+{name}" for name in features)}
    code = (
        "import sys, pytest; from rarekin.engine.kernels.simd import VECTOR_BYTES; "
        "print('Vector bytes:', VECTOR_BYTES); sys.exit(pytest.main(sys.argv[1:]))"
    )
    command = [
        sys.executable,
        "-c",
        code,
        "-q",
        "-p",
        "no:cacheprovider",
        *(f"tests/engine/{case}" for case in cases),
    ]
    run = subprocess.run(command, cwd=ROOT, env=os.environ | target, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    if binding.get_process_triple().startswith("x86_64"):
        assert f"Vector bytes: {vector_bytes}\n" in run.stdout
