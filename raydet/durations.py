"""Lengths of time as users write and read them."""

import math
import re
from typing import Annotated

from pydantic import AfterValidator

UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_PART = r"(\d+(?:\.\d+)?)\s*(d(?:ays?)?|h(?:(?:ou)?rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?)\s*"


def seconds_in(text: str) -> float:
    """Of a time such as 90s, 20m or 1h30m. A bare number could be any of those, and is refused."""
    plain = text.strip().lower()
    seconds = sum(float(number) * UNITS[unit[0]] for number, unit in re.findall(_PART, plain))
    if not re.fullmatch(f"(?:{_PART})+", plain) or not seconds:
        raise ValueError(f"{text!r} is not a length of time. Give it with its unit, as in 90s, 20m or 1h30m")
    return seconds


def as_duration(seconds: float) -> str:
    """Rounded up: to ten seconds, and from ten minutes on to whole minutes."""
    step = 10 if seconds < 600 else 60
    minutes, rest = divmod(max(math.ceil(seconds / step), 1) * step, 60)
    parts = zip((*divmod(minutes, 60), rest), "hms", strict=True)
    return "".join(f"{number}{unit}" for number, unit in parts if number)


def _checked(text: str) -> str:
    seconds_in(text)
    return text


Duration = Annotated[str, AfterValidator(_checked)]
