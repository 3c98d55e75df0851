"""A user's own MMRotate model, from its config and checkpoint."""

import logging
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from typing import Any

from mmengine import Config

from raydet.data.pixels.resize import Resize
from raydet.detectors.architecture import Architecture, Node, nodes, rewrite
from raydet.detectors.checkpoint import load_all, tensors_in
from raydet.detectors.imported import ENLARGE, Imported, for_rgb
from raydet.detectors.mmrotate.allowed import REFUSED_KEYS
from raydet.detectors.mmrotate.library import DATASETS
from raydet.detectors.mmrotate.parts import unsuppressed
from raydet.errors import UserError

log = logging.getLogger(__name__)

DERIVED = (".filter", ".expanded_bias", ".sampled_basis", ".bias_expansion")  # e2cnn works these out again
CONFIGS = files("mmrotate") / ".mim" / "configs"
OLD_CHECKPOINT = (
    "It is from MMRotate 0.x: give the 1.x config of the same model, with your `num_classes`. "
    "A model whose layers 1.x renamed, such as S2A-Net, must be trained again."
)


def import_mmrotate(checkpoint: dict[str, Any], file: Path, config_file: Path) -> Imported:
    weights = tensors_in(checkpoint)
    if not weights:
        raise UserError(f"{file}: holds no MMRotate weights. If it is Ultralytics', leave out --config.")
    config, meta = _read_config(config_file), checkpoint.get("meta", {})
    try:
        network = rewrite(config["model"], _without_loading)
        channels = network["backbone"].pop("in_channels", 3)
        pixels = network.pop("data_preprocessor")
        network["pixels"] = {  # its loader gives BGR
            "mean": pixels.get("mean") or [0],
            "std": pixels.get("std") or [1],
            "rgb": channels == 1 or bool(pixels.get("bgr_to_rgb") or pixels.get("rgb_to_bgr")),
        }
        testing = network["test_cfg"].get("rcnn", network["test_cfg"])
        nms_iou = testing["nms"]["iou_threshold"]
        testing.update(unsuppressed())
        architecture = Architecture(library="mmrotate", network=network)
        detector: Any = architecture.build()
    except Exception as error:  # the library raises every kind for settings that it does not know
        raise _unbuildable(config_file, error) from error
    state = {key: value for key, value in weights.items() if not key.endswith(DERIVED)}
    fix = OLD_CHECKPOINT if "mmcv_version" in meta else "Give the config that it was trained with."
    load_all(detector.network, for_rgb(state, channels, file), file, fix)
    loader = config.get("test_dataloader") or config.get("val_dataloader")
    scales = [
        node["scale"] for node in nodes(loader) if "Resize" in str(node.get("type")) and "scale" in node
    ]
    resize = Resize(zoom=ENLARGE, max_side=max(scales[0])) if scales else Resize()
    # A data set often knows more classes than a model was trained on.
    offered = [_as_names(one) for one in _class_lists(meta, config) if one]
    names = min(offered, key=lambda one: len(one) != detector.classes, default=[])
    return Imported(architecture, detector, detector.classes, names, resize, nms_iou)


def _read_config(file: Path) -> Node:
    log.warning("%s: an MMRotate config is a Python program, and raydet is running it.", file)
    try:
        config = Config.fromfile(file, import_custom_modules=False).to_dict()
    except Exception as error:  # a program can raise anything
        raise _unbuildable(file, error) from error
    if not isinstance(config.get("model"), dict):
        raise UserError(f"{file}: defines no `model`. Give the config that training saved beside its logs.")
    if "data_preprocessor" not in config["model"]:
        raise UserError(
            f"{file}: a config for MMRotate 0.x, as its model has no `data_preprocessor`. "
            "Keep the checkpoint, and give the 1.x config of the same model, with your `num_classes`. "
            f"MMRotate's own are in {CONFIGS}."
        )
    return config


def _unbuildable(file: Path, error: Exception) -> UserError:
    cause = f"it lacks {error}" if isinstance(error, KeyError) and " " not in str(error) else error
    return UserError(f"{file}: cannot build its model: {cause}. `raydet docs models` lists what imports.")


def _without_loading(node: Node) -> Node:
    if node.get("type") == "LSKNet":  # from its authors' fork of MMRotate
        return {"type": "LSKNet", "widths": node["embed_dims"], "depths": node["depths"]}
    if node.get("predict_box_type") == "qbox":
        node["predict_box_type"] = "rbox"
    return {key: value for key, value in node.items() if key not in REFUSED_KEYS}


def _class_lists(meta: Node, config: Node) -> Iterator[Any]:
    """The names that training recorded, then those of the config's data sets. Any may be None."""
    for record in meta.get("dataset_meta") or {}, meta:
        yield record.get("classes") or record.get("CLASSES")
    for node in nodes([config.get("train_dataloader"), config.get("test_dataloader")]):
        kind = str(node.get("type")).removeprefix("mmrotate.")
        if kind == "HRSCDataset" and not node.get("classwise"):
            yield ["ship"]  # it lists its 31 kinds of ship until it has loaded its labels
        elif "classes" in (node.get("metainfo") or {}):
            yield node["metainfo"]["classes"]
        elif kind in DATASETS.module_dict:
            yield getattr(DATASETS.get(kind), "METAINFO", {}).get("classes")


def _as_names(classes: Any) -> list[str]:
    """mmengine takes a string for a file of names, or keeps it whole, as from `("ship")` with no comma."""
    if not isinstance(classes, str):
        return list(classes)
    return [] if classes.endswith(".txt") else [classes]
