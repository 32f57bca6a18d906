"""ONNX Runtime reports nothing unless the user says so. A stand-in takes its place here."""

import pytest
from support import output_of

STAND_IN = """
import os
__version__ = "99.0"
at_import, calls = os.environ.get("ORT_DISABLE_TELEMETRY"), []
def disable_telemetry_events():
    calls.append("disable")
"""


def settings_after(folder, first):
    (folder / "onnxruntime.py").write_text(STAND_IN)
    code = f"""
        import os, sys
        sys.path.insert(0, {str(folder)!r})
        os.environ.pop("ORT_DISABLE_TELEMETRY", None)
        {first}
        import sbs_fast.adapters.onnxruntime
        import onnxruntime
        print(onnxruntime.at_import, *onnxruntime.calls)
    """
    return output_of(code)


@pytest.mark.parametrize(
    ("first", "expected"),
    [
        ("pass", "1"),
        ("os.environ['ORT_DISABLE_TELEMETRY'] = '0'", "0"),
        ("import onnxruntime", "None disable"),
    ],
)
def test_telemetry_is_off_unless_the_variable_is_set(tmp_path, first, expected):
    assert settings_after(tmp_path, first) == expected
