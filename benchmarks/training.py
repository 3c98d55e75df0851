"""A training step beside stock MMRotate's, an epoch beside Ultralytics' trainer's, and loading tiles."""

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
PHOTOS, PHOTO_SIZE = 3, (6000, 4000)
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
    """On `--thermal`, or else on generated scenes."""
    from raydet.data.io.labels import read_dataset
    from raydet.data.pixels.resize import Resize
    from raydet.data.pixels.scenes import write_scenes
    from raydet.detectors.protocol import as_input
    from raydet.training.batches import Epoch, stream
    from raydet.training.cache import Cache

    if not (setting.thermal or (setting.scratch / "scenes").exists()):
        write_scenes(setting.scratch / "scenes", {"train": EPOCH_IMAGES}, size=640)
    train = read_dataset(setting.thermal or setting.scratch / "scenes").split("train")
    train = replace(
        train, samples=train.samples[:: max(len(train.samples) // EPOCH_IMAGES, 1)][:EPOCH_IMAGES]
    )
    write_for_ultralytics(train, setting.scratch)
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


def write_for_ultralytics(train: Any, folder: Path) -> None:
    """A copy, as its loader may rewrite images."""
    import shutil

    from raydet.boxes import corners
    from raydet.data.pixels.images import image_size

    for name in ("images", "labels"):
        (folder / name).mkdir(exist_ok=True)
    for index, sample in enumerate(train.samples):
        shutil.copyfile(sample.path, folder / "images" / f"{index}{sample.path.suffix}")
        points = (corners(sample.objects.boxes) / image_size(sample.path)).clip(0, 1).reshape(-1, 8)
        np.savetxt(folder / "labels" / f"{index}.txt", np.column_stack([sample.objects.labels, points]), "%g")
    (folder / "data.yaml").write_text(
        f"path: {folder}\ntrain: images\nval: images\nnames: {list(train.classes)}\n"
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


def load_tiles(epoch: str | None, setting: Setting) -> Work:
    """An epoch's batches, as of a data set so large that none of its tiles is held in memory."""
    from raydet.config import TrainConfig
    from raydet.data.pixels.resize import Resize
    from raydet.data.pixels.tiles import Tiling
    from raydet.training.batches import Epoch
    from raydet.training.cache import Cache, Decoded
    from raydet.training.memory import keep_freed_memory

    keep_freed_memory()
    photos, tiling = _photos(setting.scratch), Tiling(size=1024, overlap=0.25)
    kept = Decoded(photos.samples if epoch else ())

    def work() -> list[np.ndarray]:
        decoded = Decoded(photos.samples) if epoch == "first" else kept
        batches = Epoch(photos, Resize(), TrainConfig(), 1, tiling=tiling, cache=Cache(0), decoded=decoded)
        return [batches[step][0][:, ::64, ::64].numpy().astype(int) for step in range(len(batches))]

    return work


def _photos(folder: Path) -> Any:
    """Generated JPEGs, with grain so that they are as large as a camera's, and 8 boxes each."""
    import cv2

    from raydet.boxes import Detections
    from raydet.data.dataset import Dataset, Sample

    samples = []
    for seed in range(PHOTOS):
        if not (path := folder / f"{seed}.jpg").exists():
            rng = np.random.default_rng(seed)
            image = cv2.resize(rng.integers(230, size=(400, 600, 3), dtype=np.uint8), PHOTO_SIZE)
            image += rng.integers(16, size=(*PHOTO_SIZE[::-1], 1), dtype=np.uint8)
            cv2.imwrite(str(path), image, [cv2.IMWRITE_JPEG_QUALITY, 90])
        boxes = random_boxes(8, PHOTO_SIZE[1], seed) * [PHOTO_SIZE[0] / PHOTO_SIZE[1], 1, 1, 1, 1]
        samples.append(Sample(path.name, Detections.of(boxes), path, PHOTO_SIZE))
    return Dataset(("object",), tuple(samples), oriented=True)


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
        repeats=3,
    ),
    "tiles-24mp": Case(
        {"raydet, first epoch": partial(load_tiles, "first"), "raydet, later": partial(load_tiles, "later")},
        {"decoding for each tile": partial(load_tiles, None)},
        tolerance=0,
        repeats=1,
    ),
}
