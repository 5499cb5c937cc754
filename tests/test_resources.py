import pytest

from tfppo import resources

V2 = {"job/cpu.max": "150000 100000", "job/memory.max": 2**33, "job/step/cpu.max": "max 100000"}
V1 = {
    "cpu/job/cpu.cfs_quota_us": 150000,
    "cpu/job/cpu.cfs_period_us": 100000,
    "cpu/job/step/cpu.cfs_quota_us": -1,
    "cpu/job/step/cpu.cfs_period_us": 100000,
    "memory/job/memory.limit_in_bytes": 2**33,
    "memory/job/step/memory.limit_in_bytes": 2**63 - 4096,
}


@pytest.mark.parametrize(
    ("membership", "files"),
    [("0::/job/step", V2), ("4:cpu,cpuacct:/job/step\n3:memory:/job/step", V1)],
)
def test_a_parent_groups_limits_hold(membership, files, tmp_path, monkeypatch):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(resources, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(resources, "_HIERARCHY", tmp_path)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    machine = resources.psutil.virtual_memory()._replace(available=2**40)
    monkeypatch.setattr(resources.psutil, "virtual_memory", lambda: machine)
    assert resources.cores() == 2
    assert 0 < resources.available_bytes() < 2**33


def test_a_system_without_affinity_or_control_groups(tmp_path, monkeypatch):
    monkeypatch.setattr(resources, "_MEMBERSHIP", tmp_path / "absent")
    monkeypatch.delattr("os.sched_getaffinity", raising=False)
    monkeypatch.setattr("os.cpu_count", lambda: 12)
    assert resources.cores() == 12
