"""RTMDet-R's head and label assignment (Lyu et al., 2022), on a feature pyramid with batch norm."""

from typing import Literal

from pydantic import PositiveInt

from raydet.detectors.architecture import CANDIDATES, Architecture
from raydet.detectors.mmrotate.parts import PyramidModel


class RTMDetR(PyramidModel):
    first_stride: Literal[4, 8] = 8
    head_depth: PositiveInt = 2  # convolutions in each branch of the head

    def architecture(self, classes: int, oriented: bool) -> Architecture:
        strides = [stride for stride in (4, 8, 16, 32) if stride >= self.first_stride]
        network = {
            "type": "mmdet.SingleStageDetector",
            **self.pyramid(strides, norm_cfg={"type": "BN"}),
            "bbox_head": {
                "type": "RTMDetRHead",
                "oriented": oriented,
                "num_classes": classes,
                "in_channels": self.width,
                "feat_channels": self.width,
                "stacked_convs": self.head_depth,
                "norm_cfg": {"type": "BN"},
                "anchor_generator": {"type": "mmdet.MlvlPointGenerator", "strides": strides, "offset": 0},
                "bbox_coder": {"type": "DistanceAnglePointCoder", "angle_version": "le90"},
                "loss_cls": {"type": "mmdet.QualityFocalLoss", "use_sigmoid": True},
                "loss_bbox": {"type": "RotatedIoULoss", "mode": "linear", "loss_weight": 2},
            },
            "train_cfg": {
                "assigner": {
                    "type": "mmdet.DynamicSoftLabelAssigner",
                    "iou_calculator": {"type": "RBboxOverlaps2D"},
                }
            },
            "test_cfg": {"max_per_img": CANDIDATES},
        }
        return Architecture(library="mmrotate", network=network)
