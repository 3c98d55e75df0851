"""The pins, against what the installed packages ask for on other machines. `make pins` asks the index."""

import runpy
import tomllib
from collections import Counter
from importlib.metadata import distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
MACHINE = runpy.run_path(str(ROOT / "tools" / "check_machine.py"))
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
PINS = [Requirement(line) for line in (ROOT / "constraints.txt").read_text().splitlines() if line[0] != "#"]


@pytest.fixture(scope="module")
def installed():
    return {
        (canonicalize_name(one["Name"]), one["Version"]): one for one in (d.metadata for d in distributions())
    }


@pytest.mark.parametrize("python", MACHINE["PYTHONS"])
@pytest.mark.parametrize(("system", "cpu"), [("Linux", "x86_64"), ("Linux", "aarch64"), ("Darwin", "arm64")])
def test_the_pins_agree_with_each_other(system, cpu, python, installed):
    machine = {
        "platform_system": system,
        "sys_platform": system.lower(),
        "platform_machine": cpu,
        "extra": "",
    }
    machine |= {"python_version": python, "python_full_version": f"{python}.0"}

    def needed(requirements):
        return [one for one in requirements if not one.marker or one.marker.evaluate(machine)]

    pins = {canonicalize_name(pin.name): next(iter(pin.specifier)).version for pin in needed(PINS)}
    known = [installed[pin] for pin in pins.items() if pin in installed]
    assert [one["Name"] for one in known if python not in SpecifierSet(one.get("Requires-Python", ""))] == []
    asked = [*PROJECT["dependencies"], *PROJECT["optional-dependencies"]["dev"]]
    asked += [line for one in known for line in one.get_all("Requires-Dist", [])]
    for wanted in needed(map(Requirement, asked)):
        assert wanted.specifier.contains(pins[canonicalize_name(wanted.name)], prereleases=True), wanted


def test_few_packages_differ_between_machines():
    """Of one that differs, the test above sees only the version that is installed here."""
    repeated = {name for name, count in Counter(pin.name for pin in PINS).items() if count > 1}
    assert repeated <= {"numpy", "opencv-python", "opencv-python-headless"}


def test_make_admits_the_pythons_that_pip_does():
    admitted = SpecifierSet(PROJECT["requires-python"]).filter(f"3.{minor}" for minor in range(30))
    assert list(admitted) == MACHINE["PYTHONS"]


@pytest.mark.parametrize(
    ("machine", "cause"),
    [
        (("3.11", "Linux", "x86_64", "2.28"), ""),
        (("3.14", "Darwin", "arm64", "23.0.0"), ""),
        (("3.9", "Darwin", "arm64", "24.1.0"), "needs Python 3.11 to 3.14, and this is 3.9"),
        (("3.15", "Linux", "x86_64", "2.41"), "PYTHON=python3.14"),
        (("3.12", "Darwin", "x86_64", "24.1.0"), "Intel Macs"),
        (("3.12", "Darwin", "arm64", "22.6.0"), "macOS 14"),
        (("3.12", "Linux", "aarch64", "2.31"), "glibc 2.35"),
        (("3.12", "Linux", "x86_64", ""), "glibc 2.28"),
    ],
)
def test_make_says_why_a_machine_cannot_install(machine, cause):
    message = MACHINE["obstacle"](*machine)
    assert cause in message
    assert bool(message) == bool(cause)


def test_the_light_install_is_part_of_the_full_one():
    light = tomllib.loads((ROOT / "edge/pyproject.toml").read_text())["project"]
    extras = [one for extra in light["optional-dependencies"].values() for one in extra]
    assert {*light["dependencies"], *extras} < set(PROJECT["dependencies"])
    assert all(light[key] == PROJECT[key] for key in ("name", "version", "requires-python", "scripts"))
