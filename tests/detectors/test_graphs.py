import numpy as np
import pytest
import torch
from mmengine.structures import InstanceData

from raydet.boxes import Detections, iou
from raydet.bundle.tracing import trace
from raydet.detectors.mmrotate import indexing
from raydet.detectors.mmrotate.library import RotatedBoxes
from raydet.inference.graph import Graph, has_bf16
from raydet.inference.member import Member

QUICK = [
    ("ldenet", {}),
    ("mcm-oriented-rcnn", {}),
    ("s2anet", {"upsampler": "dysample"}),
    ("rtmdet-r", {"backbone": "convnext_atto"}),
]
SLOW = [
    ("ldenet", {"dysample_style": "pl"}),
    ("s2anet", {"backbone": "lsknet_t"}),
    ("oriented-rcnn", {"straighten": True}),
    ("rtmdet-r", {"oriented": False, "first_stride": 4}),
    *[(name, {}) for name in ("yolov5", "yolov9", "yolov10", "yolo11", "yolo26", "rt-detr")],
    *[(name, {}) for name in ("roi-transformer", "gliding-vertex", "rotated-faster-rcnn", "redet")],
]


@pytest.fixture
def awake(small_spec, awaken):
    def make(name, **settings):
        spec = small_spec(name, **settings)
        detector = spec.architecture.build()
        detector.initialise(False)
        return Member(spec, awaken(detector.eval(), detector.predict))

    return make


def share_found(right, found, overlap):
    """Of the best 30 boxes."""
    same = (iou(right.boxes[:30], found.boxes) > overlap) & (right.labels[:30, None] == found.labels)
    return (same & np.isclose(right.scores[:30, None], found.scores, rtol=0.02)).any(axis=1).mean()


def blocks(rows, columns):
    colours = np.random.default_rng(0).integers(256, size=(1, rows // 8, columns // 8, 3), dtype=np.uint8)
    return colours.repeat(8, 1).repeat(8, 2)


@pytest.mark.parametrize(
    ("name", "settings"), [*QUICK, *(pytest.param(*one, marks=pytest.mark.long) for one in SLOW)]
)
def test_each_family_exports_whole(awake, name, settings):
    member = awake(name, **settings)
    graph = Graph(trace(member.detector), half=False)
    for image in blocks(96, 96), blocks(128, 512):
        [right], [found] = member.detector.find(image), graph.find(image)
        assert len(found) == len(right)
        assert share_found(right, found, 0.99) >= 0.9


def test_another_runtime_runs_a_graph_by_its_names(awake, monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    member, image = awake("roi-transformer"), blocks(128, 192)
    session = onnxruntime.InferenceSession(trace(member.detector))
    found = Detections.of(*session.run(["boxes", "labels", "scores"], {"image": image}))
    assert share_found(member.detector.find(image)[0], found, 0.99) >= 0.9


@pytest.mark.skipif(not has_bf16(), reason="this CPU has no bf16")
@pytest.mark.parametrize("name", ["roi-transformer", "s2anet"])
def test_bf16_leaves_boxes_and_the_places_that_they_sample_in_fp32(awake, name):
    graph = Graph(trace(awake(name).detector), half=True)
    running = graph.compiled.get_runtime_model()

    def above(node):
        if node.get_rt_info()["layerType"].astype(str) not in ("Convolution", "FullyConnected", "ShapeOf"):
            yield node
            for source in (value.get_node() for value in node.input_values()):
                if source.get_friendly_name() not in seen:
                    seen.add(source.get_friendly_name())
                    yield from above(source)

    kinds, seen = [(op, op.get_rt_info()["layerType"].astype(str)) for op in running.get_ops()], set()
    places = [op.input_value(1).get_node() for op, kind in kinds if kind in ("GridSample", "ROIAlign")]
    nodes = [node for end in [*places, *running.get_results()] for node in above(end)]
    assert len(places) >= 5
    assert "bf16" not in {node.get_output_element_type(0).get_type_name() for node in nodes}
    assert "bf16" in {op.get_element_type().get_type_name() for op, kind in kinds if kind == "Convolution"}


@pytest.mark.parametrize("index", [[2, 0, 2], [True, False, True], [False] * 3])
def test_boxes_are_picked_as_mmengine_picks_them(index):
    instances = InstanceData(bboxes=RotatedBoxes(torch.rand(3, 5)), scores=torch.rand(3), metainfo={"a": 1})
    ours, stock = instances[torch.tensor(index)], indexing._stock(instances, torch.tensor(index))
    assert torch.equal(ours.bboxes.tensor, stock.bboxes.tensor)
    assert torch.equal(ours.scores, stock.scores)
    assert (type(ours.bboxes), ours.metainfo) == (RotatedBoxes, {"a": 1})
