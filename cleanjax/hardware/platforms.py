"""Which of JAX's back ends runs: choosing it, foreseeing it, and starting it."""

import importlib.metadata
import importlib.util
import os
import threading
from typing import Any

import jax
from jax._src import hardware_utils, xla_bridge

from cleanjax.errors import UsageError

# The CPU stays beside an accelerator: `jax.debug.print` and other callbacks run on it.
JAX_PLATFORMS = {"cpu": "cpu", "gpu": "cuda,cpu", "tpu": "tpu,cpu"}
REMEDIES = {
    "gpu": "Install cleanjax's `cuda` extra if nvidia-smi shows CUDA 13 or later, and `cuda12` if it shows CUDA 12",
    "tpu": "Install jax[tpu], and end any other process that holds the chips",
}

# JAX's settings belong to the whole process, and runs may start in several threads.
lock = threading.RLock()
_users_platforms: list[str | None] = []


def is_running() -> bool:
    """Whether JAX has used a device, after which its platform, device count and XLA's flags are fixed."""
    return xla_bridge.backends_are_initialized()


def has_hardware(platform: str) -> bool:
    if platform == "gpu":
        return hardware_utils.has_visible_nvidia_gpu() and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1")
    return platform == "cpu" or hardware_utils.num_available_tpu_chips_and_device_id()[0] > 0


def has_software(platform: str) -> bool:
    if platform == "gpu":
        return any("cuda" in plugin.name for plugin in importlib.metadata.entry_points(group="jax_plugins"))
    return platform == "cpu" or importlib.util.find_spec("libtpu") is not None


def choose(platform: str) -> None:
    """Replaces any earlier choice. One that cannot work is left for `start` to refuse."""
    with lock:
        if is_running():
            return
        _forget_choice()
        if platform in JAX_PLATFORMS and not _obstacle(platform):
            _users_platforms.append(jax.config.values["jax_platforms"])
            jax.config.update("jax_platforms", JAX_PLATFORMS[platform])


def will_be_cpu() -> bool:
    """Whether the default back end is the CPU, or is expected to be. It starts none."""
    if is_running():
        return jax.default_backend() == "cpu"
    if chosen := jax.config.values["jax_platforms"]:
        return chosen.split(",")[0] == "cpu"
    return not any(has_hardware(platform) and has_software(platform) for platform in REMEDIES)


def start(platform: str) -> list[Any]:
    """This process's devices. A platform that is refused leaves JAX free to start another."""
    with lock:
        # Another thread's run may have chosen since this one did.
        choose(platform)
        if not is_running() and (obstacle := _obstacle(platform)):
            raise UsageError(f"--platform {platform}: JAX finds no such device here. {obstacle}")
        try:
            available = jax.local_devices()
        except (RuntimeError, AssertionError) as error:
            _forget_choice()
            remedy = REMEDIES.get("gpu" if "cuda" in str(error).lower() else platform, "")
            problem = f"--platform {platform}: JAX finds no such device here. {str(error).rstrip('.')}. {remedy}"
            raise UsageError(problem.strip()) from None
    if platform in JAX_PLATFORMS and platform != available[0].platform:
        remedy = _obstacle(platform) or (
            f"A process keeps its first platform: start a new one with JAX_PLATFORMS={JAX_PLATFORMS[platform]}"
        )
        raise UsageError(f"--platform {platform}: JAX is already running on {available[0].platform}. {remedy}")
    return available


def idle_accelerators() -> list[str]:
    """A note for each kind of accelerator that this host has, when JAX has fallen back to the CPU."""
    if jax.default_backend() != "cpu" or (jax.config.values["jax_platforms"] or "").startswith("cpu"):
        return []
    return [
        f"This host has a {platform.upper()} that JAX cannot use, so the run is on the CPU. {remedy}; "
        "--platform cpu says that the CPU is meant"
        for platform, remedy in REMEDIES.items()
        if has_hardware(platform)
    ]


def _obstacle(platform: str) -> str:
    # Only libtpu knows every kind of TPU.
    if platform == "gpu" and not has_hardware(platform):
        return "No NVIDIA GPU is visible to this process"
    return REMEDIES[platform] if platform in REMEDIES and not has_software(platform) else ""


def _forget_choice() -> None:
    if _users_platforms:
        jax.config.update("jax_platforms", _users_platforms.pop())
