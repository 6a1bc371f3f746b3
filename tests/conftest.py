import os
from pathlib import Path

import pytest

# Set before JAX or wandb is imported, here or in any process that a test starts.
os.environ |= {
    "JAX_PLATFORMS": "cpu",
    "XDG_CACHE_HOME": str(Path(__file__).parents[1] / ".pytest_cache" / "compiled"),
    "WANDB_MODE": "offline",
    "WANDB_ERROR_REPORTING": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_XET": "1",
    "TPU_SKIP_MDS_QUERY": "1",
}
os.environ.pop("CLEANJAX_RUN_DIR", None)

import jax

# As a user who wants several layouts in one process would. All tuning is left to the code under test.
jax.config.update("jax_num_cpu_devices", 4)
pytest.register_assert_rewrite("support")


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty working directory, from which the toy environments can be imported. Ends what a test started."""
    import support

    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(support.TESTS)
    monkeypatch.setenv("PYTHONPATH", str(support.TESTS), prepend=os.pathsep)
    yield tmp_path
    while support.STARTED:
        process = support.STARTED.pop()
        process.kill()
        process.wait()
