"""JSON label files."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict
from pydantic_core import from_json

from raydet.errors import UserError
from raydet.files import read_text


class Entry(BaseModel):
    """The keys of a JSON object that raydet reads. Tools add many more."""

    model_config = ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True, str_strip_whitespace=True)


def read_json(path: Path) -> Any:
    try:
        return from_json(read_text(path))
    except ValueError as error:  # it names the line
        raise UserError(f"{path}: not JSON: {error}. Repair the file, or export it again.") from None
