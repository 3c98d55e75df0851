"""A training step beside stock MMRotate's, and an epoch beside Ultralytics' trainer's."""

import os
import queue
import threading
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.case import Case, Setting, Work, random_boxes

STOCK_CONFIGS = {
    "oriented-rcnn": "oriented_rcnn/oriented-rcnn-le90_r50_fpn_1x_dota.py",
    "s2anet": "s2anet/s2anet-le135_r50_fpn_1x_dota.py",
}
CLASSES, SIDE, BATCH, OBJECTS = 15, 512, 2, 20
RATE = 1e-5  # small, so that every timed step does the same work
EPOCH_IMAGES = 64
GPU_WARM_UP, GPU_EPOCHS = 30, 10  # epochs; `measure` warms up with another 10


def _batch() -> tuple[np.ndarray, list[np.ndarray], np.ndarray]:
    """Generated pixels, and boxes at angles that all of MMRotate's conventions write alike."""
    images = np.random.default_rng(0).integers(256, size=(BATCH, SIDE, SIDE, 3), dtype=np.uint8)
    boxes = [random_boxes(OBJECTS, SIDE, seed) for seed in range(BATCH)]
    for rows in boxes:
        rows[:, 2], rows[:, 4] = rows[:, 3] * 2, abs(rows[:, 4])
    return images, boxes, np.arange(OBJECTS) % CLASSES


def _learner(model: dict[str, Any], classes: int, setting: Setting, **train: Any) -> Any:
    import torch

    from raydet.config import ModelConfig, TrainConfig
    from raydet.detectors.models import find_model
    from raydet.inference.spec import MemberSpec
    from raydet.inference.weights import load_detector, save_weights
    from raydet.training.learner import Learner
    from raydet.training.memory import keep_freed_memory

    keep_freed_memory()  # as a worker does
    torch.manual_seed(0)
    architecture = find_model(ModelConfig(**model)).architecture(classes, oriented=True)
    detector, weights = architecture.build(), setting.scratch / "weights.safetensors"
    detector.initialise(False)
    save_weights(detector.state_dict(), weights)
    torch.save(detector.network.state_dict(), setting.scratch / "network.pt")
    spec = MemberSpec.model_construct(architecture=architecture)
    return Learner(load_detector(spec, weights, torch.device(setting.device)), TrainConfig(**train), 100)


def our_step(name: str, precision: str, setting: Setting) -> Work:
    from raydet.boxes import Detections
    from raydet.detectors.protocol import as_input

    learner = _learner({"name": name}, CLASSES, setting, optimizer="sgd", lr=RATE, precision=precision)
    images, boxes, labels = _batch()
    targets = [Detections.of(rows, labels) for rows in boxes]
    return lambda: [float(sum(learner.step(as_input(images, learner.device), targets).values()))]


def stock_step(name: str, setting: Setting) -> Work:
    import mmrotate
    import torch
    from mmdet.structures import DetDataSample
    from mmengine import Config
    from mmengine.optim import build_optim_wrapper
    from mmengine.structures import InstanceData
    from mmrotate.registry import MODELS
    from mmrotate.structures import RotatedBoxes
    from mmrotate.utils import register_all_modules

    register_all_modules()
    config = Config.fromfile(Path(mmrotate.__file__).parent / ".mim" / "configs" / STOCK_CONFIGS[name])
    model = MODELS.build(config.model)
    ours = torch.load(setting.scratch / "network.pt")
    weights = {key.replace("backbone.body.", "backbone."): value for key, value in ours.items()}
    assert not model.load_state_dict(weights, strict=False).missing_keys
    model.to(setting.device).train()
    config.optim_wrapper.optimizer.lr = RATE
    optimizer = build_optim_wrapper(model, config.optim_wrapper)
    images, boxes, labels = _batch()

    def work() -> list[float]:
        samples = [DetDataSample(metainfo={"img_shape": (SIDE, SIDE)}) for _ in images]
        for sample, rows in zip(samples, boxes, strict=True):
            sample.gt_instances = InstanceData(bboxes=RotatedBoxes(rows), labels=torch.tensor(labels))
        inputs = list(torch.tensor(images).permute(0, 3, 1, 2).flip(1))
        return [float(model.train_step({"inputs": inputs, "data_samples": samples}, optimizer)["loss"])]

    return work


def our_epoch(precision: str, setting: Setting) -> Work:
    from raydet.data.io.labels import read_dataset
    from raydet.data.pixels.resize import Resize
    from raydet.detectors.protocol import as_input
    from raydet.training.batches import Cache, Epoch, stream

    assert setting.thermal
    train = read_dataset(setting.thermal).split("train")
    train = replace(
        train, samples=train.samples[:: max(len(train.samples) // EPOCH_IMAGES, 1)][:EPOCH_IMAGES]
    )
    _write_for_ultralytics(train, setting.scratch)
    augment = {"crop": 640, "mosaic": 1, "scale": 1.5, "rotation": 0}
    learner = _learner(
        {"name": "yolov8"}, len(train.classes), setting, batch_size=8, precision=precision, augment=augment
    )
    views = partial(Epoch, train, Resize(), learner.config, cache=Cache())
    batches = stream(views, range(1, 100), learner.device)

    def work() -> None:
        for images, targets in islice(batches, len(views(1))):
            learner.step(as_input(images, learner.device), targets)

    return _warmed(work, setting)


def _warmed(epoch: Work, setting: Setting) -> Work:
    """A GPU is timed on several epochs, after the 300 steps that raydet takes to reach its full speed."""
    if setting.device == "cpu":
        return epoch
    for _ in range(GPU_WARM_UP):
        epoch()
    return lambda: [epoch() for _ in range(GPU_EPOCHS)]


def _write_for_ultralytics(train: Any, folder: Path) -> None:
    """A copy, as its loader may rewrite images."""
    import shutil

    from raydet.boxes import corners

    for name in ("images", "labels"):
        (folder / name).mkdir(exist_ok=True)
    for index, sample in enumerate(train.samples):
        shutil.copyfile(sample.path, folder / "images" / f"{index}{sample.path.suffix}")
        points = (corners(sample.objects.boxes) / sample.size).clip(0, 1).reshape(-1, 8)
        np.savetxt(folder / "labels" / f"{index}.txt", np.column_stack([sample.objects.labels, points]), "%g")
    (folder / "data.yaml").write_text(
        f"path: {folder}\ntrain: images\nval: images\nnc: {len(train.classes)}\n"
    )


def stock_epoch(setting: Setting) -> Work:
    """The trainer runs in a thread, which is held at the start of each epoch. It never validates."""
    os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", YOLO_CONFIG_DIR=str(setting.scratch))
    import torch
    from ultralytics import YOLO, settings

    go, ended = threading.Semaphore(0), queue.Queue()

    def hold(_: object) -> None:
        torch.set_num_threads(setting.threads)  # it sets its own
        go.acquire()

    def train() -> None:
        try:
            settings.update(mlflow=False)  # it would log to any MLflow that is installed
            model = YOLO("yolov8n-obb.yaml")
            model.add_callback("on_train_epoch_start", hold)
            model.add_callback("on_train_epoch_end", lambda _: ended.put(None))
            model.train(
                data=setting.scratch / "data.yaml",
                project=setting.scratch,
                **{
                    "imgsz": 640,
                    "batch": 8,
                    "nbs": 8,
                    "device": setting.device,
                    "workers": setting.threads - 1,
                },
                **dict.fromkeys(("val", "save", "plots", "pretrained"), False),
            )
        except Exception as error:
            ended.put(error)

    def work() -> None:
        go.release()
        if error := ended.get():
            raise error

    threading.Thread(target=train, daemon=True).start()
    return _warmed(work, setting)


PRECISIONS = {"raydet": "auto", "raydet, fp32": "fp32"}
CASES = {
    **{
        f"step-{name}": Case(
            {side: partial(our_step, name, precision) for side, precision in PRECISIONS.items()},
            {"mmrotate": partial(stock_step, name)},
            tolerance=0.02,  # of the first loss: anchors and RoIs are sampled at random
            repeats=3,
        )
        for name in STOCK_CONFIGS
    },
    "epoch-yolov8n": Case(
        {side: partial(our_epoch, precision) for side, precision in PRECISIONS.items()},
        {"ultralytics": stock_epoch},
        tolerance=None,  # each draws its own views; docs/speed.md compares what they learn
        needs=("thermal",),
        repeats=1,
    ),
}
