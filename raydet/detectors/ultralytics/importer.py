"""A user's own Ultralytics model, from its .pt file."""

from pathlib import Path
from typing import Any

import numpy as np

from raydet.data.pixels.resize import STRIDE, Resize
from raydet.detectors.architecture import Architecture, Node, rewrite
from raydet.detectors.checkpoint import State, load_all
from raydet.detectors.imported import ENLARGE, Imported, for_rgb
from raydet.detectors.ultralytics.allowed import LIBRARY_KEYS
from raydet.detectors.ultralytics.library import DEFAULT_CFG
from raydet.detectors.ultralytics.published import network_in, state_of
from raydet.errors import UserError


def import_ultralytics(checkpoint: dict[str, Any], file: Path) -> Imported:
    pickled = network_in(checkpoint, file)
    try:
        state = state_of(pickled)
        architecture = Architecture(
            library="ultralytics", network=_network(pickled.attributes["yaml"], state)
        )
        detector: Any = architecture.build()
        if detector.network.stride.max() > STRIDE:
            raise UserError(f"its stride is over {STRIDE}")
    except Exception as error:  # the library raises every kind for layers that it does not know
        raise UserError(f"{file}: {error}. `raydet docs models` lists what can be imported.") from error
    layers = pickled.attributes["yaml"]
    state = for_rgb(state, layers.get("channels", layers.get("ch", 3)), file)  # `ch` in older releases
    load_all(detector.network, state, file, "Give the file that training saved, not a fused or pruned one.")
    names = pickled.attributes.get("names", [])
    side = (checkpoint.get("train_args") or {}).get("imgsz", DEFAULT_CFG.imgsz)
    return Imported(
        architecture,
        detector,
        architecture.network["nc"],
        [names[index] for index in range(len(names))],
        Resize(zoom=ENLARGE, max_side=int(np.max(side))),
        DEFAULT_CFG.iou,
    )


def _network(layers: Node, state: State) -> Node:
    # `activation` stays so that it is refused: without it, the boxes would be wrong.
    network = {key: rewrite(layers[key], dict) for key in layers if key in {*LIBRARY_KEYS, "activation"}}
    # Fine-tuning keeps the class branch as wide as the first model's classes made it.
    branch = f"model.{len(network['backbone']) + len(network['head']) - 1}.cv3.0.2.weight"
    return network | {"built_for": state[branch].shape[1]} if branch in state else network
