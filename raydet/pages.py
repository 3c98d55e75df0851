"""HTML pages that are one file, with their pictures inside."""

import base64
from pathlib import Path
from typing import Any

from raydet.files import write_text


def write_html(path: Path, template: str, **values: Any) -> None:
    """Fill in a template, which is named by its path below `raydet/`. Every value is escaped."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("raydet", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    write_text(path, environment.get_template(template).render(values))


def data_url(content: bytes, kind: str = "jpeg") -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
