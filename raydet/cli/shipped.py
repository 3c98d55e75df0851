"""`raydet recipes` and `docs`: the files that come with raydet, for those who have no checkout."""

from pathlib import Path
from typing import Annotated

import typer

from raydet.errors import UserError

_PACKAGE = Path(__file__).parents[1]
# A wheel holds the pages inside the package; a checkout has them beside it.
DOCS = _PACKAGE / "docs" if (_PACKAGE / "docs").is_dir() else _PACKAGE.parent / "docs"


def recipes(
    name: Annotated[str | None, typer.Argument(help="Print this one. Add `> mine.yaml` for a copy.")] = None,
) -> None:
    """List the recipes that run, train and tune take by name, or print one."""
    from raydet.config import shipped_recipes

    _show("recipe", shipped_recipes(), name)


def docs(page: Annotated[str | None, typer.Argument(help="Print this one, as Markdown.")] = None) -> None:
    """List the manual's pages, or print one."""
    _show("page", {file.stem: file for file in sorted(DOCS.glob("*.md"))}, page)


def _show(kind: str, files: dict[str, Path], name: str | None) -> None:
    if name is None:
        width = max(map(len, files))
        for each, file in files.items():
            title = file.read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")
            print(f"{each:{width}}  {title}")
    elif (stem := Path(name).stem) in files:
        print(files[stem].read_text(encoding="utf-8"), end="")
    else:
        raise UserError(f"{name}: no such {kind}. Choose from {', '.join(files)}.")
