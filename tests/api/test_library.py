"""`cleanjax.train` and `cleanjax.evaluate`, as a guest in somebody's Python process."""

import inspect
import pydoc
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import flax.linen as nn
import numpy as np
import pytest
import toy_envs
from support import ALGORITHMS, STARTED, Folder, Process, script, train

import cleanjax

pytestmark = pytest.mark.usefixtures("here")
TINY = {"num_envs": 8, "num_steps": 8, "num_minibatches": 2, "total_timesteps": 320}


def digest(result):
    return Folder(result.run_dir).summary["params_sha256"]


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_call_is_the_command(algorithm):
    result = cleanjax.train("CartPole-v1", algorithm, **TINY)
    run = train(algorithm, "--env-id CartPole-v1 --num-envs 8 --num-steps 8 --num-minibatches 2 --total-timesteps 320")
    assert digest(result) == run.summary["params_sha256"]
    assert (result.status, result.global_step, result.episodic_return) == (
        "completed",
        320,
        run.summary["episodic_return"],
    )
    np.testing.assert_array_equal(result.policy.value(np.eye(4)), cleanjax.load_policy(run.path).value(np.eye(4)))
    assert cleanjax.train("CartPole-v1", script(algorithm).main, **TINY).run_dir != result.run_dir


@pytest.mark.long
@pytest.mark.parametrize("workers", [None, 2])
def test_ids_classes_closures_and_instances_train_alike(workers):
    pay = np.array([2.0])

    class Local(toy_envs.Echo):
        def __init__(self):
            super().__init__(pay=pay[0])

    sources = [Local, lambda: toy_envs.Echo(pay=pay[0]), partial(toy_envs.Echo, pay=2.0), Local()]
    results = [cleanjax.train(source, env_workers=workers, **TINY) for source in sources]
    by_id = cleanjax.train("toy_envs:Echo", env_kwargs={"pay": 2.0}, **TINY)
    assert set(map(digest, results)) == {digest(by_id)}

    score = cleanjax.evaluate(results[0].policy, lambda: toy_envs.Echo(pay=100), episodes=5)
    assert (len(score.returns), score.mean_return % 20, score.info["distance"]) == (5, 0, 0.5)
    with pytest.raises(cleanjax.UsageError, match="give it again"):
        cleanjax.evaluate(results[0].run_dir)


def test_an_environment_that_needs_an_object_resumes_in_a_named_folder():
    table = np.arange(3.0)
    settings = {"run_dir": "run", "env_kwargs": {"table": table}}
    for steps in (128, 256):
        result = cleanjax.train(
            lambda table: toy_envs.Echo(pay=table[2]), **TINY | settings | {"total_timesteps": steps}
        )
    assert Folder("run").column("update") == [1, 2, 3, 4]
    assert Folder("run").config["settings"]["env_kwargs"] == {"table": "<ndarray>"}
    assert result.episodic_return > 2


def test_a_callback_sees_every_update_and_can_stop_the_run():
    seen = []
    result = cleanjax.train("CartPole-v1", **TINY, callback=lambda update: seen.append(update) or update.update < 3)
    assert (result.status, Folder(result.run_dir).summary["status"]) == ("stopped", "stopped")
    assert [update.global_step for update in seen] == [64, 128, 192]
    assert [update.metrics for update in seen] == Folder(result.run_dir).points
    values = [policy.value(np.eye(4)).tolist() for policy in (seen[0].policy, seen[2].policy, result.policy)]
    assert values[0] != values[1] == values[2]


def test_errors_arrive_as_exceptions_after_the_save(capsys):
    with pytest.raises(cleanjax.UsageError, match=r"(?s)try --learning-rate.*called --num-steps.*whole number"):
        cleanjax.train("CartPole-v1", learnig_rate=1, n_steps=3, seed=1.5)
    for call in (partial(cleanjax.train, "CartPole-v1", "dqn"), cleanjax.train, partial(cleanjax.train, 7)):
        with pytest.raises(cleanjax.UsageError):
            call()
    with pytest.raises(cleanjax.UsageError, match="episodes must be"):
        cleanjax.evaluate("run", episodes=0)

    mine = KeyError("mine")

    def raising(update):
        if update.update == 2:
            raise mine

    with pytest.raises(KeyError) as caught:
        cleanjax.train("CartPole-v1", run_dir="callback", callback=raising, **TINY)
    assert caught.value is mine
    assert Folder("callback").checkpoints[-1].name == "2"
    with pytest.raises(ZeroDivisionError):
        cleanjax.train(partial(toy_envs.Constant, fault="raise"), run_dir="env", concurrency=False, **TINY)
    assert Folder("env").checkpoints[-1].name == "2"
    with pytest.raises(cleanjax.RunError, match="NaN"):
        cleanjax.train(partial(toy_envs.Constant, fault="reward"), **TINY)
    assert not capsys.readouterr().err


def test_ctrl_c_saves_and_raises_and_the_run_goes_on():
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        cleanjax.train("CartPole-v1", run_dir="run", callback=lambda _: signal.raise_signal(signal.SIGINT), **TINY)
    assert (Folder("run").summary["status"], Folder("run").summary["updates"]) == ("interrupted", 1)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert cleanjax.train(resume="run").global_step == 320


@pytest.mark.long
def test_sigterm_saves_and_then_takes_its_course():
    callback = "lambda _: os.kill(os.getpid(), 15)"
    code = f"import cleanjax, os; cleanjax.train('CartPole-v1', run_dir='run', callback={callback}, **{TINY})"
    Process("-c", code).expect(-signal.SIGTERM)
    assert Folder("run").summary["status"] == "interrupted"


@pytest.mark.long
def test_two_threads_at_once_give_what_each_gives_alone(monkeypatch):
    calls = [("CartPole-v1", {"learner_device_ids": (0, 1)}), (toy_envs.Echo, {"learner_device_ids": (0, 1)})] * 2

    def call(arguments):
        return cleanjax.train(arguments[0], **TINY | arguments[1] | {"total_timesteps": 6400})

    alone = list(map(call, calls[:2]))
    monkeypatch.setattr(signal, "signal", lambda *_: pytest.fail("a handler was installed off the main thread"))
    with ThreadPoolExecutor(4) as threads:
        together = list(threads.map(call, calls))
    assert list(map(digest, together)) == list(map(digest, alone)) * 2
    assert len({result.run_dir for result in together}) == 4


@pytest.mark.long
@pytest.mark.parametrize("workers", [None, 1])
def test_an_environment_that_hangs_ends_neither_the_caller_nor_its_children(workers):
    STARTED.append(child := subprocess.Popen([sys.executable, "-c", "import time; time.sleep(1000)"]))
    with pytest.raises(cleanjax.RunError, match="has had no answer"):
        cleanjax.train(partial(toy_envs.Constant, fault="hang"), env_workers=workers, stall_timeout=3, **TINY)
    assert child.poll() is None


@pytest.mark.long
def test_the_process_is_left_as_it_was_and_what_comes_too_late_is_said():
    code = f"""
import os, sys, warnings, jax, gymnasium, cleanjax
jax.numpy.ones(1) + 1
train = cleanjax.train
import envpool, orbax.checkpoint, scipy.special, tensorboardX
before = list(sys.path), list(warnings.filters), sys.stdout, os.getcwd(), os.environ.get("XLA_FLAGS")
for env in ("CartPole-v1", "toy_envs:Echo"):
    cleanjax.evaluate(train(env, **{TINY}).policy, episodes=2)
assert before == (sys.path, warnings.filters, sys.stdout, os.getcwd(), os.environ.get("XLA_FLAGS"))
try:
    train("CartPole-v1", learner_device_ids=[1, 2])
except cleanjax.UsageError as error:
    print(error)
"""
    output = Process("-c", code).expect(0)
    assert "JAX was already running" in output
    assert "JAX_NUM_CPU_DEVICES=3" in output


@pytest.mark.long
def test_further_calls_compile_nothing_and_hold_no_memory():
    code = f"""
import ctypes, gc, sys, threading, jax.monitoring, psutil, cleanjax
class HeapInfo(ctypes.Structure):
    _fields_ = [("counts", ctypes.c_size_t * 10)]
heap_info = ctypes.CDLL("libc.so.6").mallinfo2
heap_info.restype = HeapInfo
events = []
jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: events.append(name))
for call in range(30):
    cleanjax.train("CartPole-v1", seed=call, learning_rate=1e-4 * (call + 1), quiet=True, **{TINY})
    gc.collect()
    compiled = sum("backend_compile" in name or "mlir" in name for name in events)
    _, _, _, _, mapped, _, _, in_use, _, _ = heap_info().counts
    print(compiled, threading.active_count(), psutil.Process().num_fds(), mapped + in_use, sys.getallocatedblocks())
"""
    calls = np.loadtxt(Process("-c", code).expect(0).splitlines(), dtype=int)
    assert calls[-1, 0] == calls[0, 0] > 0
    assert (calls[-5:, 1:3].min(0) <= calls[5:10, 1:3].max(0)).all()
    # A leak grows with every call, while the heap may also jump by megabytes at any one of them.
    heap_bytes, python_blocks = np.median(np.diff(calls[5:, 3:], axis=0), axis=0)
    assert heap_bytes < 50_000
    assert python_blocks < 500


def test_a_changed_variable_in_an_own_module_is_never_stale():
    gain = [0.0]

    class Scaled(nn.Module):
        def __call__(self, inputs):
            return inputs["obs"] * gain[0]

    blind = cleanjax.train("CartPole-v1", encoder=Scaled, **TINY)
    assert len(set(blind.policy.value(np.eye(4)))) == 1
    gain[0] = 1.0
    assert digest(cleanjax.train("CartPole-v1", encoder=Scaled, **TINY)) != digest(blind)


@pytest.mark.long
def test_calls_that_each_compile_do_not_use_up_the_memory_mappings(here):
    code = f"""
import pathlib, cleanjax, cleanjax.limits
cleanjax.limits.MOST_MAPPINGS = limit = pathlib.Path("limit")
for call in range(4):
    policy = cleanjax.train("CartPole-v1", hiddens=[8 + call], quiet=True, **{TINY}).policy
    mappings = len(pathlib.Path("/proc/self/maps").read_bytes().splitlines())
    print(mappings)
    if call == 1:
        limit.write_text(str(mappings))
cleanjax.evaluate(policy, episodes=1)
print(len(pathlib.Path("/proc/self/maps").read_bytes().splitlines()))
"""
    first, second, *later, evaluated = map(int, Process("-c", code).expect(0).split())
    assert max(later) < (first + second) / 2 < second
    assert evaluated < later[-1]


def test_help_and_completion_show_every_setting():
    names = {name for algorithm in ALGORITHMS for name in script(algorithm).Args.__dataclass_fields__} - {"dry_run"}
    assert names <= inspect.signature(cleanjax.train).parameters.keys()
    assert "gamma: The discount factor." in pydoc.render_doc(cleanjax.train)


@pytest.mark.long
def test_a_notebook_gets_a_bar_and_its_classes_reach_the_workers():
    from jupyter_client.manager import start_new_kernel

    cell = f"""
import cleanjax, toy_envs
class Mine(toy_envs.Echo):
    pass
result = cleanjax.train(Mine, env_workers=1, **{TINY})
print(cleanjax.load_policy(result.run_dir).progress.global_step)
"""
    messages = []
    kernel, client = start_new_kernel(startup_timeout=120)
    try:
        reply = client.execute_interactive(cell, output_hook=messages.append, timeout=240)
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)
    assert reply["content"]["status"] == "ok", reply["content"]
    bars = [message["content"]["data"]["text/html"] for message in messages if "display_data" in message["msg_type"]]
    assert ('value="0"' in bars[0], 'value="320" max="320"' in bars[-1]) == (True, True)
    assert "".join(message["content"].get("text", "") for message in messages).endswith("\n320\n")
