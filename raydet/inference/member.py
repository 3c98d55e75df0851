"""One detector, from an image to its final boxes."""

from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save

from raydet.boxes import Detections, nms
from raydet.data.images import Pixels
from raydet.data.resize import stack
from raydet.detectors.protocol import Detector, as_input
from raydet.files import atomic
from raydet.inference.manifest import MemberSpec


class Member:
    """A detector in evaluation mode. It takes one image at a time in fp32, so batches cannot sway it."""

    def __init__(self, spec: MemberSpec, detector: Detector) -> None:
        self.spec, self.detector = spec, detector.eval()

    @torch.no_grad()
    def candidates(self, image: Pixels) -> Detections:
        """The detector's own output for an image that is at its input size already."""
        device = next(self.detector.parameters()).device
        return self.detector.predict(as_input(stack([image]), device))[0]

    def predict(self, image: Pixels) -> Detections:
        """Boxes in the image's pixels, best first."""
        spec = self.spec
        resized, matrix = spec.resize.apply(image)
        found = self.candidates(resized)
        sound = np.isfinite(found.boxes).all(axis=1) & (found.boxes[:, 3] > 0)
        found = found[sound & (found.scores >= spec.min_score)].transform(
            np.eye(2, 3) / matrix.diagonal()[:, None]
        )
        if not spec.oriented:
            found = found.upright()
        return found[nms(found.boxes, found.scores, spec.nms_iou, found.labels, spec.max_boxes)]


def load_detector(spec: MemberSpec, weights: Path, device: torch.device) -> Detector:
    detector = spec.architecture.build()
    detector.load_state_dict(load_file(weights))
    for kernel in detector.parameters():
        if kernel.ndim == 4:  # `Module.to` would also try S2A-Net's five-axis filters, and fail
            kernel.data = kernel.data.contiguous(memory_format=torch.channels_last)
    return detector.to(device)


def save_weights(state: dict[str, torch.Tensor], path: Path) -> None:
    with atomic(path) as scratch:
        scratch.write_bytes(save({key: value.cpu().contiguous() for key, value in state.items()}))


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")
