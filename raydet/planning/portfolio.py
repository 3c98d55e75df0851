"""The members that a plan can have, sized to the data by short rules. docs/planning.md explains them."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from raydet.planning.figures import Figures

Tree = dict[str, Any]

FINE = 24  # pixels: under this, an object covers too few points of a grid of stride 8
EMPTY_SHARE = 0.33  # of an epoch, where most images are empty


@dataclass(frozen=True)
class Limits:
    """In the pixels that a detector sees."""

    small: int  # what a small object should measure
    most_zoom: float
    least_side: int  # no image is shrunk below this
    most_side: int  # a larger one is tiled
    least_crop: int
    most_crop: int


ON_CPUS = Limits(small=12, most_zoom=1.5, least_side=352, most_side=1024, least_crop=192, most_crop=352)
ON_GPUS = Limits(small=24, most_zoom=2, least_side=800, most_side=1344, least_crop=512, most_crop=1024)


class Sizing:
    """How every member sees the data, and the reasons."""

    def __init__(self, figures: Figures, gpus: bool) -> None:
        limits = ON_GPUS if gpus else ON_CPUS
        for_objects, for_image = limits.small / figures.small, min(limits.least_side / figures.side, 1)
        zoom = min(max(for_objects, for_image), limits.most_zoom)
        self.zoom = 1.0 if 0.88 < zoom < 1.12 else float(f"{zoom:.2g}")  # resampling would only blur
        self.small, side = figures.small * self.zoom, figures.side * self.zoom
        self.fine = figures.usual * self.zoom < FINE
        self.max_side = limits.most_side
        self.tile = round(limits.most_side / self.zoom) if side > 1.2 * limits.most_side else None
        long = figures.long * self.zoom
        crop = min(max(1.1 * long, limits.least_crop), limits.most_crop, max(side, 96))
        self.crop = 32 * math.ceil(crop / 32)
        # A mosaic cuts large objects apart, and decodes four images for one.
        self.mosaic = 0.0 if self.tile or long > 0.8 * self.crop else 0.5 if long > 0.5 * self.crop else 1.0
        self.upright = not figures.oriented
        self.rotation = 15 if figures.all_tilt else 0
        self.empty_share = EMPTY_SHARE if figures.empty_share > 0.5 else None
        shown = figures.images * (1 - figures.empty_share) / (1 - EMPTY_SHARE)
        images = shown if self.empty_share else figures.images
        self.epochs = 4 * round(min(max(2000 / math.sqrt(images), 12), 100) / 4)

        self.reasons = [
            f"Small objects measure {figures.small:.0f} px in images of {figures.side:.0f} px, "
            f"so the members see them at {self.zoom:g} times their size"
            + (f", in tiles of {self.tile} px." if self.tile else "."),
            f"Large objects are then {long:.0f} px long, so training shows crops of {self.crop} px.",
        ]
        if self.rotation:
            self.reasons.append("Every class is labelled at an angle, so training also rotates the images.")
        if self.empty_share:
            self.reasons.append(
                f"{figures.empty_share:.0%} of the images are empty, so an epoch shows only some of those, "
                "and most often the ones that the member gets wrong."
            )

    def member(self, model: Tree, train: Tree, pretrained: bool) -> Tree:
        augment = {"crop": self.crop, "scale": 1.4, "rotation": self.rotation, "brightness": 0.3}
        train = {"epochs": self.epochs, "val_every": self.epochs} | train
        return {
            "model": model | {"zoom": self.zoom, "max_side": self.max_side} | _if_set(tile=self.tile),
            "weights": "pretrained" if pretrained else "scratch",
            "train": train
            | _if_set(empty_share=self.empty_share)
            | {"augment": augment | {"mosaic": self.mosaic}},
        }

    def anchor_size(self, stride: int, most: float) -> float:
        """So that the finest level's anchors are little larger than a small object."""
        return min(max(round(1.3 * self.small / stride), 2), most)


@dataclass(frozen=True)
class Entry:
    """A member on offer. It takes the first of `backbones` whose published weights can be had."""

    name: str
    model: Tree
    lr: float
    backbones: Mapping[str | None, float]  # each with the rate that its weights bear; None is the model's own
    batch_size: int = 4
    scratch: Tree | None = None  # its model's changes if no weights can be had; None leaves the member out

    def member(self, sizing: Sizing, can_fetch: Callable[[Tree], bool]) -> Tree | None:
        train = {"batch_size": self.batch_size, "lr": self.lr}
        for backbone, lr in self.backbones.items():
            if can_fetch(model := self.model | _if_set(backbone=backbone)):
                slower = {"backbone_rate": round(lr / self.lr, 2)} if lr < self.lr else {}
                return sizing.member(model, train | slower, pretrained=True)
        return (
            None
            if self.scratch is None
            else sizing.member(self.model | self.scratch, train, pretrained=False)
        )


def portfolio(sizing: Sizing, gpus: bool) -> tuple[list[Entry], int]:
    """The members in the order in which they join a plan, and how many it has even if time is short."""
    dense = {"name": "rtmdet-r", "first_stride": 4 if sizing.fine else 8}
    deep: dict[str | None, float] = {"convnext_tiny": 1e-4, "resnet50": 2e-4}
    rcnn = {"name": "oriented-rcnn"} | _if_set(straighten=sizing.upright or None)
    if gpus:
        rcnn |= {"anchor_size": sizing.anchor_size(4, most=8)}
        mcm = rcnn | {"name": "mcm-oriented-rcnn"}
        s2anet = {"name": "s2anet", "anchor_size": sizing.anchor_size(8, most=4), "head_norm": True}
        return [
            Entry("mcm-oriented-rcnn", mcm, 2e-4, {"resnext50_32x4d": 2e-4, "resnet50": 2e-4}, scratch={}),
            Entry("s2anet", s2anet, 4e-4, deep, scratch={"backbone": "lsknet_s"}),
            Entry("ldenet", {"name": "ldenet", "size": "s"}, 1e-3, {None: 1e-3}, batch_size=8, scratch={}),
            Entry("oriented-rcnn", rcnn, 2e-4, deep),
            Entry("rtmdet-r", dense, 1e-3, deep, batch_size=8),
        ], 3
    rcnn |= {"width": 64, "head_width": 256, "rois": 192 if sizing.fine else 128}
    rcnn |= {"proposals": 300, "anchor_size": sizing.anchor_size(4, most=4)}
    light: dict[str | None, float] = {"convnext_atto": 3e-4, "resnet18": 1e-3}
    tiny = {"backbone": "resnet10t"}
    return [
        Entry("rcnn", rcnn, 1e-3, light, scratch=tiny),
        Entry("rtmdet", dense | {"width": 48 if sizing.fine else 64}, 2e-3, light, scratch=tiny),
        Entry("rcnn-deep", rcnn, 1e-3, deep),
        Entry("ldenet", {"name": "ldenet", "size": "n"}, 2e-3, {None: 2e-3}, batch_size=8),
    ], 2


def _if_set(**values: Any) -> Tree:
    return {key: value for key, value in values.items() if value is not None}
