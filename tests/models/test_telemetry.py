"""ONNX Runtime reports nothing unless the user says so. A stand-in takes its place here."""

import pytest
from support import STORED, output_of

STAND_IN = """
import os
__version__ = "99.0"
at_import, calls = os.environ.get("ORT_DISABLE_TELEMETRY"), []
def disable_telemetry_events():
    calls.append("disable")
"""


def settings_after(folder, first, use):
    (folder / "onnxruntime.py").write_text(STAND_IN)
    code = f"""
        import contextlib, os, sys
        sys.path.insert(0, {str(folder)!r})
        sys.modules["torch"] = None  # the exporter then stops early, which saves seconds
        os.environ.pop("ORT_DISABLE_TELEMETRY", None)
        {first}
        with contextlib.suppress(ModuleNotFoundError, AttributeError):  # it has no sessions
            {use}
        import onnxruntime
        print(onnxruntime.at_import, *onnxruntime.calls)
    """
    return output_of(code)


@pytest.mark.parametrize(
    "use",
    [
        "import sbs_fast.adapters.onnxruntime",
        "import sbs_fast.export",
        f"import sbs_fast; sbs_fast.models.load({str(STORED / 'model-1-t5')!r})",
    ],
)
@pytest.mark.parametrize(
    ("first", "expected"),
    [
        ("pass", "1"),
        ("os.environ['ORT_DISABLE_TELEMETRY'] = '0'", "0"),
        ("import onnxruntime", "None disable"),
    ],
)
def test_telemetry_is_off_unless_the_variable_is_set(tmp_path, use, first, expected):
    assert settings_after(tmp_path, first, use) == expected
