"""The settings of the whole process that a run wants, most of them before JAX first uses a device."""

from collections.abc import Sequence
from contextlib import suppress

import jax

from cleanjax.hardware import allocator, compile_cache, platforms, xla_flags
from cleanjax.rl.programs import make_room

MOST_VIRTUAL_DEVICES = 64


def prepare(platform: str = "auto", device_ids: Sequence[int] = (0,), *, learns: bool = True) -> list[str]:
    """Keeps whatever the user has set, and returns notes about what came too late.

    It starts no back end and raises nothing: `devices.check` refuses a missing platform or device.
    """
    with platforms.lock:
        make_room()
        notes = compile_cache.switch_on()
        if not platforms.is_running():
            platforms.choose(platform)
            xla_flags.add_ours()
            _ask_for_virtual_devices(max((0, *device_ids)) + 1)
            # Otherwise the CPU runs one computation at a time, and actors queue behind the learner.
            jax.config.update("jax_cpu_enable_async_dispatch", False)
        elif learns:
            notes += _too_late()
        if learns and platforms.will_be_cpu():
            allocator.keep_freed_memory()
        return notes


def _ask_for_virtual_devices(needed: int) -> None:
    asked = jax.config.values["jax_num_cpu_devices"]
    if asked < 0:
        flag = xla_flags.given().get("xla_force_host_platform_device_count", "")
        asked = int(flag) if flag.isdigit() else 1
    if asked < (needed := min(needed, MOST_VIRTUAL_DEVICES)):
        # Another of the caller's threads may have just started JAX; `devices.check` then says what is missing.
        with suppress(RuntimeError):
            jax.config.update("jax_num_cpu_devices", needed)


def _too_late() -> list[str]:
    if jax.default_backend() == "gpu" and not xla_flags.deterministic():
        if xla_flags.given().get(xla_flags.DETERMINISTIC, "").lower() in ("false", "0"):
            return []  # The user's own choice.
        return [
            "JAX was already running without deterministic operations, so the same seed may give other bits. "
            f"Start Python with XLA_FLAGS=--{xla_flags.DETERMINISTIC}=true, or train before any other use of JAX"
        ]
    if jax.default_backend() == "cpu" and jax.config.values["jax_cpu_enable_async_dispatch"]:
        return [
            "JAX was already running without the tuning for a CPU. For full speed, train before any other use of JAX"
        ]
    return []
