"""What an MMRotate architecture may hold. It can come from anyone's bundle."""

from raydet.detectors.architecture import Node, nodes
from raydet.errors import UserError

# mmengine imports and calls any dotted name that it finds under `type`.
TYPES = frozenset(
    """
    LSKNet MetricRoIHead Pyramid RTMDetRHead TimmBackbone
    BN GN LN GELU ReLU carafe nms nms_rotated RiRoIAlignRotated RoIAlign RoIAlignRotated
    AlignConv DeltaXYWHHBBoxCoder DeltaXYWHQBBoxCoder DeltaXYWHTHBBoxCoder DeltaXYWHTRBBoxCoder
    FakeRBboxOverlaps2D FakeRotatedAnchorGenerator GVBBoxHead GVFixCoder GVRatioCoder GVRatioRoIHead
    MidpointOffsetCoder OrientedRPNHead PseudoRotatedAnchorGenerator QBbox2HBboxOverlaps2D
    RBbox2HBboxOverlaps2D RBboxOverlaps2D ReFPN ReResNet RefineSingleStageDetector RotatedSingleRoIExtractor
    DistanceAnglePointCoder RotatedIoULoss S2AHead S2ARefineHead
    mmdet.AnchorGenerator mmdet.CascadeRCNN mmdet.CascadeRoIHead mmdet.CrossEntropyLoss mmdet.FPN
    mmdet.FPN_CARAFE mmdet.FasterRCNN mmdet.FocalLoss mmdet.L1Loss mmdet.Linear mmdet.MaxIoUAssigner
    mmdet.PseudoSampler mmdet.RPNHead mmdet.RandomSampler mmdet.ResNeXt mmdet.ResNet mmdet.RetinaHead
    mmdet.RetinaNet mmdet.Shared2FCBBoxHead mmdet.SingleRoIExtractor mmdet.SmoothL1Loss mmdet.StandardRoIHead
    mmdet.DynamicSoftLabelAssigner mmdet.MlvlPointGenerator mmdet.QualityFocalLoss mmdet.SingleStageDetector
    mmdet.SwinTransformer
    """.split()  # noqa: SIM905
)
# The first makes mmengine import a package. The others make it unpickle a file or a URL.
REFUSED_KEYS = frozenset({"_scope_", "init_cfg", "pretrained"})


def check(network: Node) -> None:
    for node in nodes(network):
        if "type" in node and str(node["type"]) not in TYPES:
            raise UserError(f"{node['type']!r} is not a part that raydet builds")
        if refused := REFUSED_KEYS & node.keys():
            raise UserError(f"{min(refused)!r} is not a setting that raydet accepts")
