"""JAX's back end starts once in a process, so whatever comes before that is tested in new ones."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[2]
PRELUDE = """
import json, os, sys
import jax
import numpy as np
from cleanjax.config.settings import Settings
from cleanjax.errors import UsageError
from cleanjax.hardware import cluster, devices, platforms, tuning

def refusal(function, *args):
    try:
        function(*args)
    except UsageError as error:
        return str(error)

def answer(*values):
    print(json.dumps(values))
"""
# What the test process was given, or has tuned for itself.
INHERITED = ("XLA_FLAGS", "JAX_NUM_CPU_DEVICES", "JAX_CO", "MALLOC_", "GLIBC_TUNABLES", "LD_PRELOAD", "SLURM_", "CUDA_")


def start(code, *, under=(), **variables):
    """`under` is a command that runs Python. A variable that is None is unset."""
    environ = {name: value for name, value in os.environ.items() if not name.startswith(INHERITED)}
    environ |= {"PYTHONPATH": os.pathsep.join([str(ROOT), str(Path(__file__).parent)])} | variables
    return subprocess.Popen(
        [*under, sys.executable, "-c", PRELUDE + textwrap.dedent(code)],
        env={name: str(value) for name, value in environ.items() if value is not None},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def answers(*processes, timeout=120):
    """What each passed to `answer`."""
    try:
        outputs = [process.communicate(timeout=timeout) for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0] * len(processes), "\n".join(err for _, err in outputs)
    return [json.loads(out.splitlines()[-1]) for out, _ in outputs]


def run(code, **variables):
    return answers(start(code, **variables))[0]
