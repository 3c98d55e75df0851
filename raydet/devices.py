"""Which device to compute on. PyTorch is imported only when one is picked."""

import logging
import os
import re
import warnings
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from raydet.errors import UserError, needing_packages

if TYPE_CHECKING:
    import torch

log = logging.getLogger(__name__)

DRIVERS = ("/dev/nvidiactl", "/dev/nvmap", "/dev/kfd", "/dev/dxg")  # NVIDIA's, Jetson's, AMD's and WSL's
JETSONS = {(5, 3), (6, 2), (7, 2), (8, 7), (10, 1)}
ADVICE = "https://pytorch.org/get-started/locally lists the builds of PyTorch, and the drivers they need"


def pick_device(name: str = "auto") -> "torch.device":
    """The device for `name`, which is "auto", "cpu", "cuda" or "cuda:N".

    "auto" is the first GPU that PyTorch can use, or else the CPU. A GPU that is asked for by name and cannot
    be used is a `UserError`.
    """
    with needing_packages(f"--device {name}"):
        import torch

    gpus = pick_gpus(name)
    return torch.device("cuda", gpus[0]) if gpus else torch.device("cpu")


def cpu_threads() -> int:
    """`OMP_NUM_THREADS`, which PyTorch follows and Ray sets, or else the cores that this process may use."""
    import cv2

    return int(os.environ.get("OMP_NUM_THREADS", "").partition(",")[0] or 0) or cv2.getNumberOfCPUs()


def may_be_gpu(name: str) -> bool:
    """False if `name` is surely the CPU. It spares a machine without a GPU the import of PyTorch."""
    check_device(name)
    if name == "auto":
        # The light install has no detectors' libraries, even where the computer came with PyTorch.
        return any(map(os.path.exists, DRIVERS)) and all(map(find_spec, ("torch", "mmrotate")))
    return name != "cpu"


def pick_gpus(name: str = "auto") -> list[int]:
    """The numbers of all GPUs that `name` allows and that PyTorch can use. See `pick_device`."""
    check_device(name)
    if name == "cpu":
        return []
    faults, usable = _faults(), usable_gpus()
    if name == "auto":
        if len(usable) < len(faults):
            cause = "; ".join(dict.fromkeys(filter(None, faults)))
            _say_once(f"{cause}, so raydet uses {'the other GPUs' if usable else 'the CPU'}. {ADVICE}.")
        return usable
    if not faults:
        raise UserError(f"--device {name}: PyTorch finds no GPU. Use --device cpu.")
    number = int(name.partition(":")[2] or 0)
    if name == "cuda" and usable:
        return usable
    if number >= len(faults):
        raise UserError(f"--device {name}: no such GPU. The last one is cuda:{len(faults) - 1}.")
    if faults[number]:
        raise UserError(f"--device {name}: {faults[number]}. Use --device cpu. {ADVICE}.")
    return [number]


def check_device(name: str) -> None:
    """Refuse what is not a device's name, without importing PyTorch."""
    if not re.fullmatch(r"auto|cpu|cuda(:[0-9]{1,4})?", name):
        raise UserError(f"--device {name}: not a device. Give auto, cpu, cuda, or one GPU such as cuda:1.")


def usable_gpus() -> list[int]:
    """The numbers of the GPUs that PyTorch can use. It says nothing of the others."""
    return [number for number, fault in enumerate(_faults()) if not fault]


def has_kernels(capability: tuple[int, int], built_for: Sequence[str], cuda: str = "13.0") -> bool:
    """Whether a build for these architectures, such as "sm_75" and "compute_90", runs on such a GPU.

    By CUDA's rules, machine code runs on later GPUs of its own major version, and PTX on all later ones.
    A Jetson needs machine code of its own, but for the newer ones from version 13.2 of `cuda`.
    """
    own_code = JETSONS - ({(7, 2), (8, 7)} if tuple(map(int, cuda.split(".")[:2])) >= (13, 2) else set())
    for kind, major, minor in re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(built_for)):
        code = int(major), int(minor)
        same_family = code[0] == capability[0] and (code == capability or capability not in own_code)
        if code <= capability and (kind == "compute" or same_family):
            return True
    return False


@cache
def _faults() -> list[str | None]:
    """For each GPU, why PyTorch cannot use it. No kernel is tried, as that would take memory on every GPU."""
    import torch

    if not (torch.version.cuda or torch.version.hip) and Path(DRIVERS[0]).exists():
        return [f"PyTorch {torch.__version__} is not built for this machine's GPU"]
    with warnings.catch_warnings(record=True) as caught:  # PyTorch's own run to twenty lines
        warnings.simplefilter("always")
        try:
            if torch.cuda.is_available():
                return [_fault(number) for number in range(torch.cuda.device_count())]
            causes = [str(warning.message) for warning in caught if "CUDA init" in str(warning.message)]
        except RuntimeError as error:
            causes = [str(error)]
    sentences = [re.split(r"\.\s|\n", cause.removeprefix("CUDA initialization: "))[0] for cause in causes]
    return [f"PyTorch cannot start CUDA ({sentence})" for sentence in sentences[:1]]


def _fault(number: int) -> str | None:
    import torch

    gpu, built_for = torch.cuda.get_device_properties(number), torch.cuda.get_arch_list()
    if (
        torch.version.hip
        or not built_for
        or has_kernels((gpu.major, gpu.minor), built_for, str(torch.version.cuda))
    ):
        return None
    return f"PyTorch {torch.__version__} is not built for the {gpu.name} (sm_{gpu.major}{gpu.minor})"


@cache
def _say_once(message: str) -> None:
    log.warning("%s", message)
