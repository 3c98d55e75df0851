"""Writes constraints.txt from pyproject.toml, then checks it for every Python and machine. Needs uv.

Versions that are pinned already stay. Arguments go to uv: `--upgrade-package NAME` or `--upgrade` moves them.
"""

import os
import subprocess
import sys
from itertools import product
from pathlib import Path

from check_machine import GLIBC, MACOS, PYTHONS

PLATFORMS = ["aarch64-apple-darwin", *(f"{cpu}-manylinux_2_{minor}" for cpu, minor in GLIBC.items())]
PURE_SOURCES = "flyr,onedl-mmcv,onedl-mmdetection,onedl-mmrotate"  # pip builds these without a compiler


def resolves(*options: str) -> bool:
    """Whether uv finds versions of all dependencies. If not, it prints why."""
    uv = [sys.executable, "-m", "uv", "pip", "compile", "--quiet", "--system-certs"]
    return not subprocess.call(
        [*uv, "pyproject.toml", "--all-extras", *options],
        cwd=Path(__file__).parents[1],
        stdout=subprocess.DEVNULL,
        env=os.environ | {"MACOSX_DEPLOYMENT_TARGET": f"{MACOS}.0"},
    )


def main() -> None:
    output = ["--output-file=constraints.txt", "--no-annotate", "--custom-compile-command=make pins"]
    if not resolves("--universal", f"--python-version={PYTHONS[0]}", *output, *sys.argv[1:]):
        sys.exit(1)
    wheels = ["--constraint=constraints.txt", "--only-binary=:all:", f"--no-binary={PURE_SOURCES}"]
    for platform, python in product(PLATFORMS, PYTHONS):
        if not resolves(*wheels, f"--python-platform={platform}", f"--python-version={python}"):
            sys.exit(f"error: the pins do not install on {platform} with Python {python}.")
        print(f"{platform}, Python {python}: ok")


if __name__ == "__main__":
    main()
