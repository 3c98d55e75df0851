"""A bundle's architecture is a stranger's data: it must reach no code, file or URL."""

import pytest

from raydet.errors import UserError


@pytest.mark.parametrize(
    "backbone",
    [
        {"type": "pathlib.Path"},
        {"type": "mmdet.ResNet", "depth": 18, "plugins": [{"cfg": {"type": "builtins.print"}}]},
        {"type": "mmdet.ResNet", "depth": 18, "plugins": ({"cfg": {"type": "builtins.print"}},)},
        {"type": "mmdet.ResNet", "depth": 18, "_scope_": "this"},
        {"type": "mmdet.ResNet", "depth": 18, "pretrained": "weights.pth"},
        {"type": "mmdet.SwinTransformer", "init_cfg": {"checkpoint": "weights.pth"}},
        {"type": "TimmBackbone", "name": "local-dir:.", "strides": [4]},
    ],
    ids=str,
)
def test_mmrotate(backbone, small_spec):
    architecture = small_spec("oriented-rcnn").architecture
    architecture.network["backbone"] = backbone
    with pytest.raises(UserError, match=r"that raydet|no backbone"):
        architecture.build()


@pytest.mark.parametrize(
    "change",
    [
        {"activation": "print()"},
        {"published_as": "../elsewhere"},
        {"backbone": [[-1, 1, "TorchVision", [512, "resnet18", "DEFAULT"]]]},
        {"backbone": [[-1, 1, "torch_safe_load", ["weights.pt"]]]},
        {"backbone": [[-1, 1, "Conv", [16, "ast"]]]},
    ],
    ids=str,
)
def test_ultralytics(change, small_spec):
    architecture = small_spec("yolov8").architecture
    architecture.network.update(change)
    with pytest.raises(UserError, match="is not"):
        architecture.build()
