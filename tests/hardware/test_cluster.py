"""Joining and messages, between real processes on loopback."""

import socket

from fresh_python import answers, run, start


def two(code):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
    first_lines = f"""
    process = int(os.environ["PROCESS"])
    args = Settings(distributed=True, coordinator_address="{address}", num_processes=2, process_id=process)
    tuning.prepare("auto", (0, 1))"""
    return answers(*(start(first_lines + code, PROCESS=process) for process in range(2)))


def test_messages_of_any_size_arrive_bit_for_bit_and_small_ones_compile_nothing():
    for collectives, compilations, shared, refused, again, alone in two("""
    from jax.experimental import multihost_utils
    assert cluster.join(args) == (2, process)

    def message(process, size):
        values = np.random.default_rng(process).normal(size=size * (1 + process))
        return {"z": values, "a": [2**62 + process, 0.1, None, True, "é"], "nested": {"nan": np.float32("nan")}}

    cluster.exchange({})
    compilations, calls, collectives, gather = [], [], [], multihost_utils.process_allgather
    jax.monitoring.register_event_duration_secs_listener(lambda name, _, **__: compilations.append(name))
    multihost_utils.process_allgather = lambda block: calls.append(1) or gather(block)
    for size in (0, 7, 500, 3000):
        calls.clear()
        for sender, heard in enumerate(cluster.exchange(message(process, size))):
            sent = message(sender, size)
            assert heard.pop("z").tobytes() == sent.pop("z").tobytes() and repr(heard) == repr(sent)
        collectives.append(len(calls))
        compiled = len(compilations) if size <= 500 else compiled

    shared = cluster.from_first(lambda: {"sizes": (1, 2), "from": process})
    refused = refusal(cluster.refuse_together, ["mine"] * process, "objects")
    cluster.leave()
    answer(collectives, compiled, shared, refused, refusal(cluster.join, args), refusal(cluster.join, Settings()))
    """):
        assert (collectives, compilations, shared) == ([1, 1, 1, 2], 0, {"sizes": [1, 2], "from": 0})
        assert refused in ("mine", "process 1 objects")
        assert "start a new process" in again and again == alone


def test_the_callers_own_membership_is_used_and_left_open():
    for process, (joined, heard, alone) in enumerate(
        two("""
    address = args.coordinator_address
    jax.distributed.initialize(address, 2, process, None, "deactivate", coordinator_bind_address=address)
    jax.devices()
    for _ in range(2):
        joined, heard = cluster.join(Settings(distributed=True)), cluster.exchange({"from": process})
        cluster.leave()
    assert jax.distributed.is_initialized()
    answer(joined, heard, refusal(cluster.join, Settings()))
    """)
    ):
        assert (joined, heard) == ([2, process], [{"from": 0}, {"from": 1}])
        assert "add --distributed" in alone


def test_one_process_needs_no_collective_and_cannot_join_once_jax_runs():
    same, late = run("""
    message = {"unpackable": object()}
    same = cluster.exchange(message)[0] is message
    args = Settings(distributed=True, coordinator_address="127.0.0.1:1", num_processes=2, process_id=1)
    answer(same, refusal(cluster.join, args))
    """)
    assert same
    assert "JAX is already running" in late
