import pytest
import torch
from mmengine.structures import InstanceData

from raydet.bundle.export import _exported
from raydet.detectors.mmrotate import indexing
from raydet.detectors.mmrotate.library import RotatedBoxes
from raydet.inference.member import Member

QUICK = [("ldenet", {}), ("mcm-oriented-rcnn", {}), ("s2anet", {"upsampler": "dysample"})]
SLOW = [
    ("ldenet", {"dysample_style": "pl"}),
    ("s2anet", {"backbone": "lsknet_t"}),
    ("rtmdet-r", {}),
    ("rtmdet-r", {"oriented": False, "first_stride": 4}),
    *[(name, {}) for name in ("yolov5", "yolov9", "yolov10", "yolo11", "yolo26")],
    *[(name, {}) for name in ("roi-transformer", "gliding-vertex", "rotated-faster-rcnn")],
]


@pytest.mark.parametrize(
    ("name", "settings"), [*QUICK, *(pytest.param(*one, marks=pytest.mark.long) for one in SLOW)]
)
def test_each_family_exports_to_graphs_that_agree_with_it(small_spec, awaken, name, settings):
    spec = small_spec(name, **settings)
    detector = spec.architecture.build()
    detector.initialise(False)
    awaken(detector.eval(), detector.predict)
    contents, _ = _exported(Member(spec, detector), name, fp32=True)
    assert len(contents) == len(detector.graphs())


@pytest.mark.parametrize("index", [[2, 0, 2], [True, False, True], [False] * 3])
def test_boxes_are_picked_as_mmengine_picks_them(index):
    instances = InstanceData(bboxes=RotatedBoxes(torch.rand(3, 5)), scores=torch.rand(3), metainfo={"a": 1})
    ours, stock = instances[torch.tensor(index)], indexing._stock(instances, torch.tensor(index))
    assert torch.equal(ours.bboxes.tensor, stock.bboxes.tensor)
    assert torch.equal(ours.scores, stock.scores)
    assert (type(ours.bboxes), ours.metainfo) == (RotatedBoxes, {"a": 1})
