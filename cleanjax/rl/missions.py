"""The missions of MiniGrid and BabyAI as numbers. Stored policies depend on these codes: never change them."""

import re
import zlib
from functools import lru_cache
from typing import Any

import numpy as np

FILLERS = {"a", "the", "to", "up", "in", "on", "of", "you", "your", "must", "from"}
WORDS = (
    *("red", "green", "blue", "purple", "yellow", "grey"),
    *("ball", "box", "key", "door", "object", "goal"),
    *("go", "pick", "open", "put", "next", "then", "after", "and"),
    *("left", "right", "front", "behind"),
)
# 0 follows the last word. The codes after those of WORDS are shared by all other words.
CODES = 32
# BabyAI's longest mission has four clauses of eight words, and three words that join them.
LENGTH = 35


def encode_missions(missions: Any) -> np.ndarray:
    """From a batch of strings, or of EnvPool's rows of bytes, to `[B, LENGTH]` codes. Codes stay as they are."""
    if isinstance(missions, np.ndarray) and missions.dtype == np.uint8:
        texts = [row.tobytes() for row in missions]
    elif all(isinstance(mission, str) for mission in missions):
        texts = [mission.encode() for mission in missions]
    else:
        return np.asarray(missions)
    return np.frombuffer(b"".join(map(_codes, texts)), np.uint8).reshape(-1, LENGTH)


@lru_cache(maxsize=8192)
def _codes(text: bytes) -> bytes:
    words = re.findall(r"\w+", text.partition(b"\0")[0].decode().lower())
    return bytes(_code(word) for word in words if word not in FILLERS)[:LENGTH].ljust(LENGTH, b"\0")


def _code(word: str) -> int:
    if word in WORDS:
        return 1 + WORDS.index(word)
    return 1 + len(WORDS) + zlib.crc32(word.encode()) % (CODES - 1 - len(WORDS))
