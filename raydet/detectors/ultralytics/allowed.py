"""What an Ultralytics architecture may hold. It can come from anyone's bundle."""

from raydet.detectors.architecture import Node
from raydet.errors import UserError

# Ultralytics calls any layer name that it is given, looks up string arguments among its own variables, and
# evaluates the `activation` key.
LAYERS = frozenset(
    """
    A2C2f AConv ADown AIFI C2PSA C2f C2fCIB C3 C3Ghost C3k2 CBFuse CBLinear Concat Conv DWConv ELAN1 GhostConv
    HGBlock HGStem PSA RepC3 RepNCSPELAN4 ResNetLayer SCDown SPPELAN SPPF nn.Identity nn.Upsample
    Detect OBB OBB26 RTDETRDecoder v10Detect
    """.split()  # noqa: SIM905
)
WORDS = frozenset({"None", "bilinear", "nc", "nearest"})
LIBRARY_KEYS = frozenset(
    {"backbone", "depth_multiple", "end2end", "head", "nc", "reg_max", "scale", "scales", "width_multiple"}
)
KEYS = LIBRARY_KEYS | {"built_for", "dlcm", "dysample", "published_as", "shape_iou", "slide_loss"}


def check(network: Node) -> None:
    layers = [*network["backbone"], *network["head"]]
    unknown = {str(layer[2]) for layer in layers} - LAYERS
    unknown |= {word for layer in layers for word in layer[3] if isinstance(word, str)} - WORDS
    if unknown := unknown | (network.keys() - KEYS):
        raise UserError(f"{min(unknown)!r} is not a part that raydet builds")
    if (
        not str(network.get("published_as", "none")).replace("-", "").isalnum()
    ):  # it goes into a path and a URL
        raise UserError(f"{network['published_as']!r} is not the name of a published model")
