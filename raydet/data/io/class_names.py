"""The names behind YOLO's class numbers."""

from pathlib import Path
from typing import Any

from raydet.errors import UserError
from raydet.files import read_text


def read_names(path: Path) -> dict[int, str]:
    """From a data.yaml, or a file with a name on each line."""
    if path.suffix.lower() not in (".yaml", ".yml"):
        return dict(enumerate(filter(None, map(str.strip, read_text(path).splitlines()))))
    from raydet.safe_yaml import read_yaml  # most commands meet no YAML

    return names_in(read_yaml(path, as_text=True), path)


def names_in(settings: Any, path: Path) -> dict[int, str]:
    try:
        names = settings["names"]
        pairs = enumerate(names) if isinstance(names, list) else names.items()
        return {int(label): name.strip() for label, name in pairs}
    except (ValueError, LookupError, TypeError, AttributeError):
        raise UserError(f"{path}: holds no class names. Give `names` as a list, or by number.") from None
