"""The defaults follow a container's limits."""

import math

import pytest
from support import output_of

from sbs_fast._base import _cgroups

VERSION_1 = "4:memory:/pod/app\n2:cpu,cpuacct:/pod/app\n0::/\n"
QUOTA, PERIOD = "cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"


def lay_out(folder, membership, files):
    for name, text in (files | {"membership": membership}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{text}\n".replace("\n\n", "\n"))
    return {"_MEMBERSHIP": folder / "membership", "_ROOT": folder}


@pytest.mark.parametrize(
    ("membership", "files", "limits"),
    [
        ("0::/", {"cpu.max": "150000 100000", "memory.max": 2**30}, (1.5, 2**30)),
        ("0::/", {"cpu.max": "max 100000", "memory.max": "max"}, (math.inf, math.inf)),
        (
            "0::/pod/app",
            {"pod/cpu.max": "2000 1000", "pod/app/cpu.max": "8000 1000", "pod/app/memory.max": 9},
            (2, 9),
        ),
        (VERSION_1, {QUOTA: 3000, PERIOD: 1000, "memory/memory.limit_in_bytes": 7}, (3, 7)),
        (VERSION_1, {QUOTA: -1, PERIOD: 1000}, (math.inf, math.inf)),
        ("0::/../elsewhere", {}, (math.inf, math.inf)),
    ],
)
def test_limits(tmp_path, monkeypatch, membership, files, limits):
    for name, path in lay_out(tmp_path, membership, files).items():
        monkeypatch.setattr(_cgroups, name, path)
    assert (_cgroups.cpu_quota(), _cgroups.memory_limit()) == limits


def test_a_system_without_cgroups(tmp_path, monkeypatch):
    monkeypatch.setattr(_cgroups, "_MEMBERSHIP", tmp_path / "absent")
    assert (_cgroups.cpu_quota(), _cgroups.memory_limit()) == (math.inf, math.inf)


def test_the_threads_and_the_memory_check_follow_them(tmp_path):
    paths = lay_out(tmp_path, "0::/", {"cpu.max": "500 1000", "memory.max": 10**6})
    code = f"""
        import importlib
        from pathlib import PosixPath
        from sbs_fast import _core
        from sbs_fast._base import _cgroups, _checks
        vars(_cgroups).update({paths})
        importlib.reload(_checks)
        print(_core.usable_cpus(), _checks.MEMORY)
    """
    assert output_of(code) == "1 1000000"
