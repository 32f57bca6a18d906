"""What importing the package does."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import needs_plain_allocator, output_of, run_python

import sbs_fast as sbs


def test_extras_load_only_on_first_use():
    code = """
        import sys, sbs_fast
        sbs_fast.adapters
        print(sorted({"matplotlib", "torch", "onnxruntime", "tqdm", "numba"} & set(sys.modules)))
        print(sbs_fast.plot.tree.__name__, hasattr(sbs_fast, "nothing"))
    """
    assert output_of(code).splitlines() == ["[]", "tree False"]


def test_a_checkout_that_is_not_built_says_what_to_do(tmp_path):
    unbuilt = shutil.ignore_patterns("*.so")
    shutil.copytree(Path(sbs.__file__).parent, tmp_path / "sbs_fast", ignore=unbuilt)
    code = """
        import os, pkgutil, sys
        sys.path = ["", os.path.dirname(os.__file__)]
        sys.meta_path = [finder for finder in sys.meta_path if "ScikitBuild" not in repr(finder)]
        import sbs_fast
    """
    assert "run `pip install .`" in run_python(code, cwd=tmp_path).stderr


@needs_plain_allocator
@pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs qemu"
)
@pytest.mark.parametrize(
    ("cpu", "expected"), [("Haswell", "avx2"), ("Haswell,-f16c", "sse2"), ("Haswell,-fma", "sse2")]
)
def test_a_cpu_that_lacks_one_feature_gets_the_next_kernels(cpu, expected):
    code = "import numpy as np, sbs_fast as s; print(s.instruction_set(), *s.top_k(%s, 1)[0])"
    command = ["qemu-x86_64", "-cpu", cpu, sys.executable, "-c", code % "np.arange(99, dtype='e')"]
    environment = os.environ | {"OPENBLAS_CORETYPE": "Nehalem"}
    output = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert output.stdout.split() == [expected, "98"]
