"""Opens an exported graph in ONNX Runtime, with the settings that this CPU needs."""

from pathlib import Path
from typing import Any

import numpy as np

from .._base._versions import require
from . import _folder
from ._telemetry import turn_off_telemetry


def open_graph(folder: Path, int8: bool, threads: int) -> Any:
    turn_off_telemetry()
    require("onnxruntime")
    # Without VNNI, x86 saturates the products of uint8 and int8 without a word. uint8 weights are
    # exact everywhere, but take 1.7 times as long where int8 is too.
    for unsigned in False, True:
        if not int8 or _is_exact(_session(folder / _folder.PROBE, 1, unsigned)):
            return _session(folder / _folder.GRAPH, threads, unsigned)
    raise RuntimeError("ONNX Runtime's int8 products are wrong on this CPU; export in float32")


def _is_exact(probe: Any) -> bool:
    """One row may take another kernel than several."""
    batches = [np.ones((rows, _folder.PROBE_WIDTH), np.float32) for rows in (1, 32)]
    sums = np.concatenate([probe.run(None, {"rows": rows})[0] for rows in batches])
    return np.allclose(sums, _folder.PROBE_WIDTH)


def _session(path: Path, threads: int, unsigned: bool) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.enable_mem_pattern = False  # it would keep a plan for every number of rows
    options.add_session_config_entry("session.x64quantprecision", str(int(unsigned)))
    # Its threads wait out a short attention, and leave the CPUs to a long one's threads.
    options.add_session_config_entry("session.intra_op.spin_duration_us", "300")
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
