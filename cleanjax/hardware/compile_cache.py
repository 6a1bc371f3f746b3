"""JAX's persistent cache of compiled programs."""

import os
from pathlib import Path

import jax
from jax.experimental.compilation_cache import compilation_cache

LEAST_SECONDS = "jax_persistent_cache_min_compile_time_secs"


def switch_on() -> list[str]:
    """Unless the user has a cache of their own, or has switched it off. Returns notes for the user."""
    if jax.config.values["jax_compilation_cache_dir"] or not jax.config.values["jax_enable_compilation_cache"]:
        return []
    try:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cleanjax"
        folder.mkdir(parents=True, exist_ok=True)
    except (OSError, RuntimeError) as error:
        return [f"Compiled programs are not kept ({error}). Set XDG_CACHE_HOME to a folder that you can write to"]
    jax.config.update("jax_compilation_cache_dir", str(folder))
    if LEAST_SECONDS.upper() not in os.environ:
        jax.config.update(LEAST_SECONDS, 0)
    # JAX decides at its first compilation whether it has a cache.
    compilation_cache.reset_cache()
    return []


def switch_off() -> None:
    """For the rest of this process, the user's own cache too."""
    jax.config.update("jax_enable_compilation_cache", False)
    compilation_cache.reset_cache()
