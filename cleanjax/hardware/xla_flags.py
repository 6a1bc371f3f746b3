"""XLA's flags, which it reads from `XLA_FLAGS` once in a process."""

import os
import re
from pathlib import Path
from typing import Any

from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet
from jaxlib.xla_client import CompileOptions

DETERMINISTIC = "xla_gpu_deterministic_ops"
# Its place in XLA's protocol buffers: executable_build_options, debug_options, the flag. Python has no name for it.
DETERMINISTIC_FIELD = (3, 3, 148)
OURS = {
    "xla_cpu_prefer_vector_width": "512",
    # Without it a GPU may choose other kernels in another process, and the same seed gives other bits.
    DETERMINISTIC: "true",
    # Processes that share out the autotuning wait for ever for one that found the program in its cache.
    "xla_gpu_shard_autotuning": "false",
}


def given() -> dict[str, str]:
    """The flags in `XLA_FLAGS`, by name."""
    return {name: value.strip("'\"") or "true" for name, value in re.findall(r"--(\w+)(?:=(\S*))?", _text())}


def add_ours() -> None:
    """Whatever the user has set is kept."""
    own = given()
    if added := [f"--{name}={value}" for name, value in OURS.items() if name not in own]:
        os.environ["XLA_FLAGS"] = " ".join([_text(), *added]).strip()


def deterministic() -> bool:
    """Asked of XLA itself, since the variable may have changed after it was read. Asking makes XLA read it."""
    options = CompileOptions()
    # Until they are touched, the flags are left out.
    _ = options.executable_build_options.debug_options
    value = options.SerializeAsString()
    for number in DETERMINISTIC_FIELD:
        fields: Any = UnknownFieldSet(Empty.FromString(value))
        value = next((field.data for field in fields if field.field_number == number), b"")
    return bool(value)


def _text() -> str:
    """The variable holds flags, or the name of a file of them."""
    text = os.environ.get("XLA_FLAGS", "").strip()
    return Path(text).read_text().strip() if text and not text.startswith("-") and Path(text).is_file() else text
