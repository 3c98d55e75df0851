"""S2A-Net (Han et al., IEEE TGRS 2021). The defaults are the published model's."""

from typing import Literal

from pydantic import PositiveFloat

from raydet.detectors.architecture import Architecture, Node
from raydet.detectors.mmrotate.parts import PyramidModel, assigner, box_coder, smooth_l1, unsuppressed


class S2ANet(PyramidModel):
    anchor_size: PositiveFloat = 4  # in strides of the anchor's level
    finest_stride: Literal[4, 8] = 8
    head_norm: bool = False  # group normalisation in the heads, which shortens training

    def architecture(self, classes: int, oriented: bool) -> Architecture:
        strides = [self.finest_stride << level for level in range(5)]
        # With a floor of 0, an object that no anchor touches would claim every anchor.
        matching = {"assigner": assigner(0.5, 0.4, at_least=1e-4), "allowed_border": -1, "pos_weight": -1}
        network = {
            "type": "RefineSingleStageDetector",
            **self.pyramid(strides, add_extra_convs="on_input"),
            "bbox_head_init": {
                "type": "S2AHead",
                **self._head(classes, use_box_type=False),
                "anchor_generator": {
                    "type": "FakeRotatedAnchorGenerator",
                    "angle_version": "le135",
                    "scales": [self.anchor_size],
                    "ratios": [1],
                    "strides": strides,
                },
            },
            "bbox_head_refine": [
                {
                    "type": "S2ARefineHead",
                    **self._head(classes, use_box_type=True),
                    "frm_cfg": {
                        "type": "AlignConv",
                        "feat_channels": self.width,
                        "kernel_size": 3,
                        "strides": strides,
                    },
                    "anchor_generator": {"type": "PseudoRotatedAnchorGenerator", "strides": strides},
                }
            ],
            "train_cfg": {"init": matching, "refine": [matching], "stage_loss_weights": [1]},
            "test_cfg": {"nms_pre": 2000, "min_bbox_size": 0, **unsuppressed()},
        }
        return Architecture(library="mmrotate", network=network)

    def _head(self, classes: int, use_box_type: bool) -> Node:
        return {
            "num_classes": classes,
            "in_channels": self.width,
            "feat_channels": self.width,
            "stacked_convs": 2,
            "norm_cfg": {"type": "GN", "num_groups": 8} if self.head_norm else None,
            "bbox_coder": box_coder([1] * 5, angle_version="le135", norm_factor=1, use_box_type=use_box_type),
            "loss_cls": {"type": "mmdet.FocalLoss", "use_sigmoid": True},
            "loss_bbox": smooth_l1(0.11),
        }
