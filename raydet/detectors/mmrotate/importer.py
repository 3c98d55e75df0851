"""A user's own MMRotate model, from its config and checkpoint."""

import logging
from pathlib import Path
from typing import Any

from mmengine import Config

from raydet.data.pixels.resize import Resize
from raydet.detectors.architecture import Architecture, Node, nodes, rewrite
from raydet.detectors.checkpoint import load_all, tensors_in
from raydet.detectors.imported import ENLARGE, Imported
from raydet.detectors.mmrotate.allowed import REFUSED_KEYS
from raydet.detectors.mmrotate.library import DATASETS
from raydet.detectors.mmrotate.parts import unsuppressed
from raydet.errors import UserError

log = logging.getLogger(__name__)

DERIVED = (".filter", ".expanded_bias", ".sampled_basis", ".bias_expansion")  # e2cnn works these out again


def import_mmrotate(checkpoint: dict[str, Any], file: Path, config_file: Path) -> Imported:
    log.warning("%s: an MMRotate config is a Python program, and raydet is running it.", config_file)
    try:
        config = Config.fromfile(config_file, import_custom_modules=False).to_dict()
        network = rewrite(config["model"], _without_loading)
        pixels = network.pop("data_preprocessor")
        network["pixels"] = {
            "mean": pixels.get("mean") or [0],
            "std": pixels.get("std") or [1],
            "rgb": bool(pixels.get("bgr_to_rgb") or pixels.get("rgb_to_bgr")),  # its loader gives BGR
        }
        testing = network["test_cfg"].get("rcnn", network["test_cfg"])
        nms_iou = testing["nms"]["iou_threshold"]
        testing.update(unsuppressed())
        architecture = Architecture(library="mmrotate", network=network)
        detector: Any = architecture.build()
    except Exception as error:  # a program can raise anything
        raise UserError(
            f"{config_file}: cannot build its model: {error}. `raydet docs models` lists what imports."
        ) from error
    state = {key: value for key, value in tensors_in(checkpoint).items() if not key.endswith(DERIVED)}
    load_all(detector.network, state, file, "Give the config that it was trained with.")
    loader = config.get("test_dataloader") or config.get("val_dataloader")
    scales = [
        node["scale"] for node in nodes(loader) if "Resize" in str(node.get("type")) and "scale" in node
    ]
    resize = Resize(zoom=ENLARGE, max_side=max(scales[0])) if scales else Resize()
    names = _class_names(checkpoint.get("meta", {}), config)
    return Imported(architecture, detector, detector.classes, names, resize, nms_iou)


def _without_loading(node: Node) -> Node:
    if node.get("type") == "LSKNet":  # from its authors' fork of MMRotate
        return {"type": "LSKNet", "widths": node["embed_dims"], "depths": node["depths"]}
    if node.get("predict_box_type") == "qbox":
        node["predict_box_type"] = "rbox"
    return {key: value for key, value in node.items() if key not in REFUSED_KEYS}


def _class_names(meta: Node, config: Node) -> list[str]:
    """Those that training recorded, else those of the config's data set."""
    if recorded := meta.get("dataset_meta", {}).get("classes") or meta.get("CLASSES"):
        return list(recorded)
    for node in nodes(config.get("train_dataloader")):
        if "classes" in (node.get("metainfo") or {}):
            return list(node["metainfo"]["classes"])
        if (kind := str(node.get("type"))) in DATASETS.module_dict:
            return list(DATASETS.get(kind).METAINFO.get("classes", ()))
    return []
