"""Where a member looked: HiResCAM (Draelos and Carin, 2020) on the feature maps that its head reads."""

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from PIL import Image

from raydet.data.pixels.images import Pixels
from raydet.data.pixels.resize import stack
from raydet.data.pixels.tiles import cut, windows
from raydet.detectors.protocol import as_input
from raydet.inference.member import Member

SHARE_OF_BEST = 0.5  # candidates that score less are not explained
OPACITY = 0.55


def heat(member: Member, image: Pixels) -> NDArray[np.float32]:
    """How much each pixel's features raise the best candidates' scores, from 0 to a peak of 1."""
    grid = windows(member.spec.tiling, image.shape[1], image.shape[0])
    tiles = [_tile_heat(member, cut(image, window)) for window in grid]
    best, full = max(score for _, score in tiles), np.zeros(image.shape[:2], dtype=np.float32)
    for (left, top, right, bottom), (part, score) in zip(grid, tiles, strict=True):
        if score >= SHARE_OF_BEST * best:
            full[top:bottom, left:right] = np.maximum(full[top:bottom, left:right], part)
    return full / (full.max() or 1)


def _tile_heat(member: Member, image: Pixels) -> tuple[NDArray[np.float32], float]:
    """A tile's heat, and its best score."""
    resized, _ = member.show(image)
    device = next(member.source.parameters()).device
    with torch.enable_grad():
        images = as_input(stack([resized]), device).requires_grad_()
        maps, scores = member.source.evidence(images)
        if not scores.numel():
            return np.zeros(image.shape[:2], dtype=np.float32), 0
        best = scores[scores >= SHARE_OF_BEST * scores.max()]
        gradients = torch.autograd.grad(best.sum(), maps, materialize_grads=True)
    levels = [(a.detach() * b).sum(dim=1, keepdim=True).relu() for a, b in zip(maps, gradients, strict=True)]
    total = torch.cat([F.interpolate(level, images.shape[2:], mode="bilinear") for level in levels]).sum(
        dim=0
    )
    unpadded = total[0, : resized.shape[0], : resized.shape[1]].cpu().numpy()
    if member.view.mirror:
        unpadded = unpadded[:, ::-1]
    return np.asarray(cv2.resize(unpadded, image.shape[1::-1]), dtype=np.float32), scores.max().item()


def draw_heat(member: Member, image: Pixels) -> Image.Image:
    """The image under colours that run from blue, for no weight, to yellow."""
    colours = cv2.applyColorMap((heat(member, image) * 255).astype(np.uint8), cv2.COLORMAP_PARULA)
    return Image.blend(Image.fromarray(image), Image.fromarray(colours[..., ::-1]), OPACITY)
