"""The two-stage detectors that the papers compare against. Each starts from upright proposals."""

from typing import Any, ClassVar, Literal

from raydet.detectors.architecture import Architecture, Node
from raydet.detectors.mmrotate.parts import box_coder, smooth_l1
from raydet.detectors.mmrotate.two_stage import BY_HULL, ROTATED_ALIGN, UPRIGHT_ALIGN, TwoStage

HULL_CODER = {"type": "DeltaXYWHHBBoxCoder", "use_box_type": True}
UPRIGHT_TO_ROTATED = {
    "type": "DeltaXYWHTHBBoxCoder",
    "angle_version": "le90",
    "norm_factor": 2,
    "edge_swap": True,
    "target_stds": [0.1, 0.1, 0.2, 0.2, 0.1],
}

NEEDS_E2CNN = "ReDet needs the e2cnn library. Install raydet with its extra: raydet[redet]."


class RotatedFasterRCNN(TwoStage):
    """Faster R-CNN (Ren et al., 2015) whose head also regresses an angle."""

    def architecture(self, classes: int, oriented: bool) -> Architecture:
        head = {
            "type": "mmdet.StandardRoIHead",
            "bbox_roi_extractor": self.extractor(UPRIGHT_ALIGN),
            "bbox_head": self.box_head(classes, UPRIGHT_TO_ROTATED),
        }
        return self.assemble(self.proposer("mmdet.RPNHead", HULL_CODER), head, [BY_HULL])


class GlidingVertex(TwoStage):
    """Xu et al., IEEE TPAMI 2020: an upright box, and where the object's corners lie on its sides."""

    def architecture(self, classes: int, oriented: bool) -> Architecture:
        coder, hull = {"type": "DeltaXYWHQBBoxCoder"}, "QBbox2HBboxOverlaps2D"
        head = {
            "type": "GVRatioRoIHead",
            "bbox_roi_extractor": self.extractor(UPRIGHT_ALIGN),
            "bbox_head": self.box_head(
                classes,
                coder | {"target_stds": [0.1, 0.1, 0.2, 0.2]},
                type="GVBBoxHead",
                num_shared_fcs=2,
                ratio_thr=0.8,
                fix_coder={"type": "GVFixCoder"},
                ratio_coder={"type": "GVRatioCoder"},
                loss_fix=smooth_l1(1 / 3),
                loss_ratio=smooth_l1(1 / 3) | {"loss_weight": 16},
            ),
        }
        return self.assemble(
            self.proposer("mmdet.RPNHead", coder | {"use_box_type": True}), head, [hull], hull
        )


class RoITransformer(TwoStage):
    """Ding et al., CVPR 2019: one head turns each proposal, and a second refines it."""

    align: ClassVar[Node] = ROTATED_ALIGN

    def architecture(self, classes: int, oriented: bool) -> Architecture:
        refined = box_coder([0.05, 0.05, 0.1, 0.1, 0.05], angle_version="le90", edge_swap=True)
        head = {
            "type": "mmdet.CascadeRoIHead",
            "num_stages": 2,
            "stage_loss_weights": [1, 1],
            "bbox_roi_extractor": [self.extractor(UPRIGHT_ALIGN), self.extractor(self.align)],
            "bbox_head": [
                self.box_head(classes, UPRIGHT_TO_ROTATED | {"use_box_type": True}),
                self.box_head(classes, refined, reg_class_agnostic=False),
            ],
        }
        return self.assemble(self.proposer("mmdet.RPNHead", HULL_CODER), head, [BY_HULL, "RBboxOverlaps2D"])


class ReDet(RoITransformer):
    """Han et al., CVPR 2021: RoI Transformer on features that are equivariant to eight rotations."""

    align: ClassVar[Node] = {"type": "RiRoIAlignRotated", "out_size": 7, "num_samples": 2, "clockwise": True}

    backbone: Literal["resnet18", "resnet50"] = "resnet50"  # the equivariant counterpart of each
    upsampler: Literal["nearest"] = "nearest"
    merge_coarse: Literal[False] = False

    def pyramid(self, strides: list[int], **neck: Any) -> Node:
        depth, first = (18, 64) if self.backbone == "resnet18" else (50, 256)
        return {
            "pixels": {"mean": [123.675, 116.28, 103.53], "std": [58.395, 57.12, 57.375], "rgb": True},
            "backbone": {
                "type": "ReResNet",
                "depth": depth,
                "out_indices": [0, 1, 2, 3],
                "frozen_stages": 1 if self.freeze else -1,
            },
            "neck": {
                "type": "ReFPN",
                "in_channels": [first << stage for stage in range(4)],
                "out_channels": self.width,
                "num_outs": len(strides),
            },
        }
