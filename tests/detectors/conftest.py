import numpy as np
import pytest
import torch

from raydet.config import ModelConfig
from raydet.data.pixels.resize import Resize
from raydet.detectors.models import MODELS, find_model
from raydet.inference.spec import MemberSpec

SMALL = {
    "backbone": "resnet10t",
    "width": 16,
    "head_width": 32,
    "anchor_size": 4,
    "rois": 32,
    "proposals": 50,
}
SMALLER = {"ldenet": {"size": "n"}, "redet": {"backbone": "resnet18"}}


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def small_spec():
    def make(name, classes=2, oriented=True, **settings):
        small = {key: value for key, value in SMALL.items() if key in MODELS[name].model_fields}
        model = find_model(ModelConfig(name=name, **small | SMALLER.get(name, {}) | settings))
        architecture = model.architecture(classes, oriented)
        return MemberSpec(
            architecture=architecture,
            resize=Resize(),
            oriented=oriented,
            min_score=0,
            nms_iou=0.5,
            max_boxes=50,
        )

    return make


@pytest.fixture
def image():
    """Generated blocks of colour. Its sides need no padding, so every library sees the same pixels."""
    return np.random.default_rng(0).integers(256, size=(12, 16, 3), dtype=np.uint8).repeat(8, 0).repeat(8, 1)


@pytest.fixture
def awaken(image):
    """New networks score every box alike. This gives one weights that tell the image's parts apart."""

    @torch.no_grad()
    def change(network, run):
        for parameter in network.parameters():
            if parameter.requires_grad and not parameter.any():
                parameter.normal_(std=0.01)
        for module in network.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.train().momentum = 1
                module.weight.fill_(0.2)  # nearly linear, or depth would blow rounding errors up
                module.bias.fill_(0.3)
        pixels = torch.from_numpy(image).permute(2, 0, 1)
        run(torch.stack([pixels, pixels.flip(0), pixels.flip(1), pixels.flip(2)]) / 255)
        return network.eval()

    return change


@pytest.fixture
def save_ultralytics(tmp_path, awaken):
    """A .pt file as the stock library saves it."""

    def save(layers="yolov8n.yaml", names=("cat", "dog", "hen"), channels=3):
        from raydet.detectors.ultralytics.library import tasks

        from ultralytics import RTDETR, YOLO  # isort: skip

        stock = (RTDETR if "detr" in layers else YOLO)(layers)
        stock.model = type(stock.model)(
            tasks.yaml_model_load(layers), ch=channels, nc=len(names), verbose=False
        )
        stock.model.names = dict(enumerate(names))
        awaken(stock.model.eval(), lambda images: stock.model(images[:, [0, 1, 2, 0][:channels]]))
        stock.ckpt = {"train_args": {"imgsz": 128, "task": stock.task}}
        stock.save(file := tmp_path / layers.replace(".yaml", "-mine.pt"))
        return file

    return save
