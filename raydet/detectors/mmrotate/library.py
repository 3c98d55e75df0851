"""Imports MMRotate on raydet's operators. Everything in `raydet.detectors` takes the library from here."""

import warnings

from raydet.ops.mmcv import install

install()

from mmcv.cnn import ConvModule  # noqa: E402
from mmdet.models.dense_heads.base_dense_head import BaseDenseHead  # noqa: E402
from mmdet.models.roi_heads import BBoxHead, StandardRoIHead  # noqa: E402
from mmdet.models.task_modules import AssignResult, DynamicSoftLabelAssigner, MaxIoUAssigner  # noqa: E402
from mmdet.registry import TASK_UTILS  # noqa: E402
from mmdet.structures import DetDataSample  # noqa: E402
from mmdet.structures.bbox import get_box_tensor  # noqa: E402
from mmengine.structures import InstanceData  # noqa: E402
from mmrotate.models import RotatedRTMDetSepBNHead  # noqa: E402
from mmrotate.models.roi_heads.bbox_heads import GVBBoxHead  # noqa: E402
from mmrotate.registry import DATASETS, MODELS  # noqa: E402
from mmrotate.structures import QuadriBoxes, RotatedBoxes  # noqa: E402
from mmrotate.structures.bbox import hbox2qbox, rbox2hbox  # noqa: E402

from raydet.detectors.mmrotate.indexing import take  # noqa: E402

InstanceData.__getitem__ = take
warnings.filterwarnings("ignore", module=r"(mm(cv|det|engine|rotate)|e2cnn)\.")
warnings.filterwarnings("ignore", message="torch.meshgrid")

BOX_HEADS = (BBoxHead, GVBBoxHead)

__all__ = [
    "BOX_HEADS",
    "DATASETS",
    "MODELS",
    "TASK_UTILS",
    "AssignResult",
    "BaseDenseHead",
    "ConvModule",
    "DetDataSample",
    "DynamicSoftLabelAssigner",
    "InstanceData",
    "MaxIoUAssigner",
    "QuadriBoxes",
    "RotatedBoxes",
    "RotatedRTMDetSepBNHead",
    "StandardRoIHead",
    "get_box_tensor",
    "hbox2qbox",
    "rbox2hbox",
]
