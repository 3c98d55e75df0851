"""Pieces of MMRotate config that several detectors share."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, field_validator

from raydet.detectors.architecture import CANDIDATES, Model, Node

Upsampler = Literal["nearest", "carafe", "dysample"]
FROZEN_AS_PUBLISHED = ("resnet50", "resnext50_32x4d")


class PyramidModel(Model):
    """A backbone under a feature pyramid of `width` channels."""

    scratch_defaults: ClassVar = {"freeze": False}

    backbone: str = "resnet50"
    freeze: bool | None = None  # the stem, the first stage and the norms' statistics; None is as published
    width: Annotated[int, Field(gt=0, multiple_of=8)] = 256
    upsampler: Upsampler = "nearest"
    merge_coarse: bool | None = None  # see `Pyramid`; None is on for CARAFE, which makes it FPN-CARAFE

    @field_validator("backbone")
    @classmethod
    def _known(cls, name: str) -> str:
        from raydet.detectors.backbone import check_name

        return check_name(name)

    def pyramid(self, strides: list[int], **neck: Any) -> Node:
        """Backbone and neck for output levels at `strides`. The neck makes those beyond 32."""
        from raydet.detectors.backbone import Backbone

        own = [stride for stride in strides if stride <= 32]
        backbone: Node = {"type": "TimmBackbone", "name": self.backbone, "strides": own}
        if self.backbone.partition(".")[0] in FROZEN_AS_PUBLISHED if self.freeze is None else self.freeze:
            backbone["freeze"] = True
        merge = self.upsampler == "carafe" if self.merge_coarse is None else self.merge_coarse
        if merge or self.upsampler != "nearest":
            neck |= {"type": "Pyramid", "upsampler": self.upsampler, "merge_coarse": merge}
        return {
            "backbone": backbone,
            "neck": {
                "type": "mmdet.FPN",
                "in_channels": Backbone.channels(self.backbone, own),
                "out_channels": self.width,
                "num_outs": len(strides),
                **neck,
            },
        }


def assigner(
    positive: float, negative: float, at_least: float | None, overlap: str = "RBboxOverlaps2D"
) -> Node:
    """Matching by IoU. Each object also takes its best candidate if that overlaps it by `at_least`."""
    return {
        "type": "mmdet.MaxIoUAssigner",
        "pos_iou_thr": positive,
        "neg_iou_thr": negative,
        "min_pos_iou": at_least or positive,
        "match_low_quality": at_least is not None,
        "iou_calculator": {"type": overlap},
    }


def box_coder(stds: list[float], **options: Any) -> Node:
    return {"type": "DeltaXYWHTRBBoxCoder", "proj_xy": True, "target_stds": stds, **options}


def smooth_l1(beta: float) -> Node:
    return {"type": "mmdet.SmoothL1Loss", "beta": beta}


def unsuppressed() -> Node:
    """Test settings that leave the score floor and NMS to raydet, which applies the same to every member."""
    return {"score_thr": 0, "nms": {"type": "nms_rotated", "iou_threshold": 1}, "max_per_img": CANDIDATES}
