"""A member's detector in PyTorch, from and to its weights file."""

from pathlib import Path

import torch
from safetensors.torch import load_file, save

from raydet.detectors.committee import Committee
from raydet.detectors.precision import half_type, use_half
from raydet.detectors.protocol import Detector
from raydet.files import atomic
from raydet.inference.spec import MemberSpec
from raydet.ops.onednn import prefer_onednn


def load_detector(spec: MemberSpec, weights: Path, device: torch.device | str = "cpu") -> Detector:
    detector = build_detector(spec, device)
    detector.load_state_dict(load_file(weights))
    return detector


def build_detector(spec: MemberSpec, device: torch.device | str) -> Detector:
    """With arbitrary weights."""
    detector = spec.architecture.build()
    if isinstance(detector, Committee):
        detector.iou = spec.nms_iou
    for kernel in detector.parameters():
        if kernel.ndim == 4:  # `Module.to` would also try S2A-Net's five-axis filters, and fail
            kernel.data = kernel.data.contiguous(memory_format=torch.channels_last)
    return detector.to(device).eval()


def speed_up(detector: Detector, half: bool = False, threads: int | None = None) -> None:
    """For prediction where it is. With `half`, its layers compute in 16 bits if the device can."""
    device = next(detector.parameters()).device
    if threads:
        torch.set_num_threads(threads)
    if half and (dtype := half_type(device)):
        use_half(detector, device, dtype)
    elif device.type == "cpu":
        prefer_onednn(detector)


def save_weights(state: dict[str, torch.Tensor], path: Path) -> None:
    with atomic(path) as scratch:
        scratch.write_bytes(save({key: value.cpu().contiguous() for key, value in state.items()}))
