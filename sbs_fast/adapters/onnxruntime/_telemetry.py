"""Keeps ONNX Runtime from reporting to its makers, unless the user has chosen."""

import os
import sys

_VARIABLE = "ORT_DISABLE_TELEMETRY"


def turn_off_telemetry() -> None:
    """Call it before anything imports ONNX Runtime, which reads the variable only then."""
    if _VARIABLE in os.environ:
        return
    os.environ[_VARIABLE] = "1"
    if (imported := sys.modules.get("onnxruntime")) is not None:
        imported.disable_telemetry_events()
