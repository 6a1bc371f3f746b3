"""What a run sets in its process. Where a GPU or a TPU is needed, JAX is only told that it has one."""

import json
import os
import platform
import shutil
import subprocess
import sys

import jax
import pytest
from fresh_python import run

from cleanjax.config.settings import Settings
from cleanjax.errors import UsageError
from cleanjax.hardware import allocator, compile_cache, devices, platforms, xla_flags

ON_A_GPU = 'jax.default_backend = lambda: "gpu"'
HAS_A_GPU = "platforms.has_hardware = platforms.has_software = lambda platform: platform != 'tpu'"
needs_glibc = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc's allocator is tuned")


def test_runs_in_two_threads_get_the_most_devices_asked_for_and_every_flag_once():
    count, flags, notes, repeatable = run(f"""
    from concurrent.futures import ThreadPoolExecutor
    with ThreadPoolExecutor(4) as pool:
        notes = sum(pool.map(lambda ids: tuning.prepare("auto", ids), [(0, 2), (0,), (1,), (0,)]), [])
    notes += devices.check(Settings(learner_device_ids=(1, 2))) + tuning.prepare()
    {ON_A_GPU}
    answer(jax.local_device_count(), os.environ["XLA_FLAGS"].split(), notes + tuning.prepare(), devices.repeatable())
    """)
    assert (count, notes, repeatable) == (3, [], True)
    assert sorted(flags) == [
        "--xla_cpu_prefer_vector_width=512",
        "--xla_gpu_deterministic_ops=true",
        "--xla_gpu_shard_autotuning=false",
    ]


@pytest.mark.parametrize(
    "count", [{"JAX_NUM_CPU_DEVICES": 5}, {"XLA_FLAGS": "--xla_force_host_platform_device_count=5"}]
)
def test_the_users_own_device_count_is_not_lowered(count):
    assert run('tuning.prepare("cpu", (0, 1)); answer(jax.local_device_count())', **count) == [5]


@pytest.mark.parametrize("in_a_file", [False, True])
def test_the_users_own_flags_are_kept(in_a_file, monkeypatch, tmp_path):
    own = "--xla_gpu_deterministic_ops=false --xla_gpu_shard_autotuning"
    (tmp_path / "flags").write_text(own)
    monkeypatch.setenv("XLA_FLAGS", str(tmp_path / "flags") if in_a_file else own)
    xla_flags.add_ours()
    assert os.environ["XLA_FLAGS"] == f"{own} --xla_cpu_prefer_vector_width=512"


def test_after_the_caller_has_used_jax_what_comes_too_late_is_said(tmp_path):
    found = run(
        f"""
        jax.numpy.ones(3).block_until_ready()
        found = {{"cpu": tuning.prepare("auto", (0, 2)), "scoring": tuning.prepare(learns=False)}}
        found["flags"] = os.environ.get("XLA_FLAGS")
        found["devices"] = refusal(devices.check, Settings(learner_device_ids=(2,)))
        {HAS_A_GPU}
        found["platform"] = refusal(devices.check, Settings(platform="gpu"))
        jax.jit(lambda x: x * 3)(1.0)
        {ON_A_GPU}
        os.environ["XLA_FLAGS"] = "--xla_gpu_deterministic_ops=true"
        found |= {{"gpu": tuning.prepare(), "repeatable": devices.repeatable()}}
        os.environ["XLA_FLAGS"] = "--xla_gpu_deterministic_ops=false"
        answer(found | {{"declined": tuning.prepare()}})
        """,
        XDG_CACHE_HOME=tmp_path,
    )[0]
    assert "train before any other use of JAX" in found["cpu"][0]
    assert "no device 2" in found["devices"] and "JAX_NUM_CPU_DEVICES=3" in found["devices"]
    assert "already running on cpu" in found["platform"] and "JAX_PLATFORMS=cuda,cpu" in found["platform"]
    assert "XLA_FLAGS=--xla_gpu_deterministic_ops=true" in found["gpu"][0]
    assert (found["repeatable"], found["flags"], found["scoring"], found["declined"]) == (False, None, [], [])
    assert list(tmp_path.glob("cleanjax/jit__lambda*"))


def test_a_refused_platform_leaves_later_calls_free():
    absent, broken, count = run("""
    platforms.has_software = lambda platform: platform == "cpu"
    tuning.prepare("tpu")
    absent = refusal(devices.check, Settings(platform="tpu"))

    def fail():
        raise RuntimeError("the chips are busy")
    import jax.extend.backend
    jax.extend.backend.register_backend_factory("tpu", fail)
    platforms.has_software = lambda platform: True
    tuning.prepare("tpu")
    broken = refusal(devices.check, Settings(platform="tpu"))

    tuning.prepare("tpu")
    tuning.prepare("auto", (1,))
    devices.check(Settings(learner_device_ids=(1,)))
    answer(absent, broken, jax.local_device_count())
    """)
    assert "Install jax[tpu]" in absent
    assert "the chips are busy" in broken
    assert count == 2


def test_platform_gpu_keeps_the_cpu_for_callbacks():
    """A second CPU client stands in for the GPU's."""
    assert run(f"""
    from jax._src import hardware_utils, xla_bridge
    {HAS_A_GPU}
    hardware_utils.has_visible_nvidia_gpu = lambda: True
    xla_bridge._discover_and_register_pjrt_plugins = lambda: None
    xla_bridge.register_backend_factory("cuda", xla_bridge.make_cpu_client)
    tuning.prepare("gpu")
    heard = []
    jax.jit(lambda x: jax.debug.callback(lambda x: heard.append(float(x)), x))(2.0)
    jax.effects_barrier()
    answer(list(xla_bridge.backends()), heard)
    """) == [["cuda", "cpu"], [2.0]]


@pytest.fixture
def restoring():
    """Sets one of JAX's options for a test."""
    before = {}

    def update(name, value):
        before.setdefault(name, jax.config.values[name])
        jax.config.update(name, value)

    jax.devices()
    yield update
    for name, value in before.items():
        jax.config.update(name, value)
    compile_cache.compilation_cache.reset_cache()


def test_a_host_whose_gpu_jax_cannot_use_is_told_so(monkeypatch, restoring):
    monkeypatch.setattr("jax._src.hardware_utils.has_visible_nvidia_gpu", lambda: True)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    restoring("jax_platforms", "cpu")
    assert devices.check(Settings()) == []
    restoring("jax_platforms", None)
    [note] = devices.check(Settings())
    assert "GPU that JAX cannot use" in note and "cuda12" in note
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert devices.check(Settings()) == []


@pytest.mark.parametrize(
    ("kind", "actors", "learners", "processes", "cached"),
    [
        ("tpu", (0,), (0,), 1, True),
        ("tpu", (0,), (1,), 1, False),
        ("tpu", (1,), (0,), 1, False),
        ("tpu", (0,), (0,), 2, False),
        ("gpu", (0,), (1,), 2, True),
    ],
)
def test_a_tpu_subset_has_no_persistent_cache(
    kind, actors, learners, processes, cached, monkeypatch, restoring, tmp_path
):
    restoring("jax_enable_compilation_cache", True)
    restoring("jax_compilation_cache_dir", str(tmp_path))
    restoring(compile_cache.LEAST_SECONDS, 0)
    compile_cache.compilation_cache.reset_cache()
    jax.jit(lambda x: x + 1)(1.0)
    before = set(tmp_path.iterdir())
    with monkeypatch.context() as patch:
        patch.setattr(jax, "default_backend", lambda: kind)
        patch.setattr(jax, "process_count", lambda: processes)
        patch.setattr(jax, "local_devices", lambda *_: jax.devices()[:1] * 2)
        devices.check(Settings(actor_device_ids=actors, learner_device_ids=learners))
    compile_cache.switch_on()
    jax.jit(lambda x: x + 2)(1.0)
    assert before and (set(tmp_path.iterdir()) != before) == cached


def test_a_cache_that_cannot_be_made_is_a_note(monkeypatch, restoring, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    restoring("jax_compilation_cache_dir", None)
    [note] = compile_cache.switch_on()
    assert "XDG_CACHE_HOME" in note
    assert jax.config.values["jax_compilation_cache_dir"] is None


@pytest.mark.parametrize("find", [devices.local_devices, devices.global_devices])
@pytest.mark.parametrize("index", [-1, 99])
def test_a_missing_id_is_refused(find, index):
    with pytest.raises(UsageError, match=f"there is no device {index}"):
        find([0, index])


def test_without_a_gpu_platform_gpu_says_so(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(UsageError, match="No NVIDIA GPU is visible"):
        platforms.start("gpu")


# Whether a thread's large block comes from the heap, where freeing keeps it, and not from a mapping of its own.
KEEPS_LARGE_BLOCKS = """
import ctypes, threading
glibc, blocks = ctypes.CDLL("libc.so.6"), []
glibc.malloc.restype = glibc.sbrk.restype = ctypes.c_void_p
thread = threading.Thread(target=lambda: blocks.append(glibc.malloc(1 << 28)))
thread.start()
thread.join()
answer(blocks[0] < glibc.sbrk(0))
"""


@needs_glibc
@pytest.mark.parametrize(
    ("code", "tuned"),
    [
        ("tuning.prepare(); assert not platforms.is_running()", True),
        ("tuning.prepare(learns=False)", False),
        (f"{HAS_A_GPU}; jax.config.update('jax_platforms', None); tuning.prepare()", False),
        (f"{HAS_A_GPU}; jax.config.update('jax_platforms', None); tuning.prepare('cpu')", True),
    ],
)
def test_the_allocator_is_tuned_only_for_a_learner_on_the_cpu(code, tuned):
    assert run(code + KEEPS_LARGE_BLOCKS) == [tuned]


def mallopt_calls(**variables):
    """The parameters that `keep_freed_memory` sets in a new process."""
    code = f"""
import ctypes, runpy
calls, load = [], ctypes.CDLL
def spy(name):
    library = load(name)
    library.mallopt = lambda parameter, value: calls.append(parameter)
    return library
ctypes.CDLL = spy
runpy.run_path({allocator.__file__!r})["keep_freed_memory"]()
print(calls)
"""
    return json.loads(subprocess.check_output([sys.executable, "-c", code], env=variables))


@needs_glibc
@pytest.mark.parametrize(
    ("variables", "parameters"),
    [
        ({}, [-1, -2, -4, -8]),
        ({"MALLOC_ARENA_MAX": "4"}, [-1, -2, -4]),
        ({"MALLOC_MMAP_THRESHOLD_": "65536", "MALLOC_TRIM_THRESHOLD_": "0"}, [-2, -8]),
        ({"GLIBC_TUNABLES": "glibc.malloc.top_pad=1:glibc.malloc.arena_max=2"}, [-1, -4]),
    ],
)
def test_the_users_own_allocator_settings_are_kept(variables, parameters):
    assert mallopt_calls(**variables) == parameters


@needs_glibc
@pytest.mark.skipif(not shutil.which("cc"), reason="the stand-in allocator needs a C compiler")
def test_a_preloaded_allocator_is_left_alone(tmp_path):
    source = "void *__libc_malloc(unsigned long); void *malloc(unsigned long size) { return __libc_malloc(size); }"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "own.so"], input=source.encode(), check=True)
    assert mallopt_calls(LD_PRELOAD=str(tmp_path / "own.so")) == []
