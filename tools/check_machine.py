"""Stops `make` before it installs on a machine that the pinned packages have no wheels for.

Any Python 3 must be able to run this, to be told that it is too old.
"""

import platform
import sys

PYTHONS = ["3.11", "3.12", "3.13", "3.14"]  # as `requires-python`; Ray has no wheels for later ones
GLIBC = {"x86_64": 28, "aarch64": 35}  # the oldest 2.N that has PyTorch's and OpenVINO's wheels
MACOS = 14  # the oldest that has PyTorch's


def obstacle(python: str, system: str, machine: str, release: str) -> str:
    """Why raydet cannot be installed and what to do, or "". `release` is Darwin's version, or glibc's."""
    if python not in PYTHONS:
        return (
            f"raydet needs Python {PYTHONS[0]} to {PYTHONS[-1]}, and this is {python}. "
            f"Install one of those and name it, as in `make demo PYTHON=python{PYTHONS[-1]}`."
        )
    if system == "Darwin" and machine != "arm64":
        return "PyTorch has no build for Intel Macs. On Apple silicon, name an arm64 Python with PYTHON=."
    if system == "Darwin" and int(release.split(".")[0]) < MACOS + 9:  # macOS 14 is Darwin 23
        return f"PyTorch needs macOS {MACOS} or later. Update macOS."
    if system == "Linux" and machine not in GLIBC:
        return f"PyTorch has no build for {machine}. Use an x86_64 or aarch64 machine."
    if system == "Linux" and not (release and int(release.split(".")[1]) >= GLIBC[machine]):
        return f"raydet needs glibc 2.{GLIBC[machine]} or later. Use a newer Linux, or jobs/Dockerfile."
    return ""


if __name__ == "__main__":
    system = platform.system()
    release = platform.libc_ver()[1] if system == "Linux" else platform.release()
    cause = obstacle(".".join(platform.python_version_tuple()[:2]), system, platform.machine(), release)
    if cause:
        sys.exit(f"error: {cause}")
