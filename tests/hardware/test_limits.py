"""Control groups, as folders laid out like the kernel's."""

from types import SimpleNamespace

import pytest

from cleanjax import limits

V2 = "30 25 0:26 / {root}/unified rw shared:4 - cgroup2 cgroup2 rw,nsdelegate"
V1 = """31 25 0:27 /docker/abc {root}/cpu rw - cgroup cgroup rw,cpu,cpuacct
32 25 0:28 /docker/abc {root}/memory rw master:9 - cgroup cgroup rw,memory"""


@pytest.fixture
def host(monkeypatch, tmp_path):
    """64 cores and 1,000 free bytes, under the groups that the test describes."""
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=1000))
    monkeypatch.setattr(limits, "PROCESS", tmp_path)

    def describe(groups, mounts, files):
        for name, text in ({"cgroup": groups, "mountinfo": mounts.format(root=tmp_path)} | files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        return limits.usable_cores(), limits.available_memory()

    return describe


def test_a_jobs_limits_apply_to_the_tasks_below_it(host):
    files = {
        "unified/job/cpu.max": "250000 100000",
        "unified/job/memory.max": 500,
        "unified/job/memory.current": 450,
        "unified/job/memory.stat": "anon 100\nfile 350\nshmem 50\nactive_file 100\ninactive_file 200",
        "unified/job/task/cpu.max": "max 100000",
        "unified/job/task/memory.max": "max",
        "unified/job/task/memory.high": 900,
        "unified/job/task/memory.current": 10,
    }
    assert host("0::/job/task", V2, files) == (3, 350)


def test_a_container_under_cgroup_v1_is_mounted_at_its_own_group(host):
    files = {
        "cpu/cpu.cfs_quota_us": 50000,
        "cpu/cpu.cfs_period_us": 100000,
        "memory/memory.limit_in_bytes": 9223372036854771712,
        "memory/inner/memory.limit_in_bytes": 400,
        "memory/inner/memory.usage_in_bytes": 300,
        "memory/inner/memory.stat": "inactive_file 7\ntotal_inactive_file 60\ntotal_active_file 40",
    }
    groups = "5:cpuset:/elsewhere\n4:cpu,cpuacct:/docker/abc\n3:memory:/docker/abc/inner\n0::/"
    assert host(groups, f"{V1}\n{V2}", files) == (1, 200)


def test_a_group_over_its_limit_has_nothing_left(host):
    assert host("0::/", V2, {"unified/memory.high": 100, "unified/memory.current": 120}) == (64, 0)


def test_with_no_limit_the_host_decides(host):
    files = {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000, "memory/memory.limit_in_bytes": 5000}
    assert host("4:cpu,cpuacct:/docker/abc\n3:memory:/docker/abc", V1, files) == (64, 1000)


@pytest.mark.usefixtures("host")
def test_a_system_without_control_groups_has_no_limit():
    assert (limits.usable_cores(), limits.available_memory()) == (64, 1000)
