"""Types for settings that say which numbers they allow. For a list or a table, they hold for each value."""

from collections.abc import Callable
from typing import Annotated, NamedTuple


class Range(NamedTuple):
    wording: str
    allows: Callable[[float], bool]


AT_LEAST_ONE = Range("at least 1", lambda value: value >= 1)
AT_LEAST_ZERO = Range("at least 0", lambda value: value >= 0)

Count = Annotated[int, AT_LEAST_ONE]
Index = Annotated[int, AT_LEAST_ZERO]
Positive = Annotated[float, Range("above 0", lambda value: value > 0)]
Weight = Annotated[float, AT_LEAST_ZERO]
Fraction = Annotated[float, Range("from 0 to 1", lambda value: 0 <= value <= 1)]
Decay = Annotated[float, Range("at least 0 and below 1", lambda value: 0 <= value < 1)]
