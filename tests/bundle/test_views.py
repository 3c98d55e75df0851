import json
from pathlib import Path

import numpy as np
import pytest

import raydet
from raydet.bundle.folder import save_bundle
from raydet.bundle.manifest import read_manifest
from raydet.bundle.member import find_trained
from raydet.data.pixels.images import read_image
from raydet.data.pixels.resize import Resize
from raydet.errors import UserError
from raydet.inference.member import Member

STORED = Path(__file__).parents[1] / "stored" / "format-1"
IMAGE = STORED / "scenes" / "JPEGImages" / "val-0000.jpg"


def by_hand(member, image, mirror, zoom):
    spec = member.spec.model_copy(update={"resize": Resize(zoom=zoom)})
    found = Member(spec, member.detector).predict(image[:, ::-1] if mirror else image)
    return found.transform(np.array([[-1.0, 0, image.shape[1]], [0, 1, 0]])) if mirror else found


def test_a_bundle_fuses_its_views_from_one_copy_of_the_weights(bundle_with_views):
    files = sorted(file.name for file in bundle_with_views.iterdir())
    assert files == ["ldenet.safetensors", "manifest.json", "rcnn.safetensors"]
    bundle, image = raydet.load_bundle(bundle_with_views), read_image(IMAGE)[:96, :96]
    assert len({id(view.detector) for view in bundle.views.values()}) == 2
    ldenet, rcnn = (raydet.load_bundle(STORED / "bundle").members[name] for name in ("ldenet", "rcnn"))
    expected = bundle.fusion.apply(
        {
            "ldenet": ldenet.predict(image),
            "ldenet@mirror-130": by_hand(ldenet, image, True, 1.3),
            "rcnn@mirror": by_hand(rcnn, image, True, 1),
            "rcnn@zoom-150": by_hand(rcnn, image, False, 1.5),
        }
    )
    found = bundle.predict(image, min_score=0)
    assert len(found) > 12
    assert found.boxes[:5] == pytest.approx(expected.boxes[:5], abs=0.5)
    assert found.scores[:5] == pytest.approx(expected.scores[:5], abs=0.02)


def test_only_a_bundle_with_views_has_the_newer_format(bundle_with_views, tmp_path):
    old = read_manifest(STORED / "bundle")
    members = {name: (one.spec, STORED / f"bundle/{name}.safetensors") for name, one in old.members.items()}
    save_bundle(tmp_path, members, old.fusion)
    assert [read_manifest(one).format_version for one in (tmp_path, bundle_with_views)] == [1, 2]
    new, stored = (json.loads((one / "manifest.json").read_text()) for one in (tmp_path, STORED / "bundle"))
    assert new["fusion"] == stored["fusion"]


def test_a_view_that_does_not_exist_is_damage(bundle_with_views, tmp_path):
    text = (bundle_with_views / "manifest.json").read_text()
    (tmp_path / "manifest.json").write_text(text.replace("zoom-150", "zoom-900"))
    with pytest.raises(UserError, match=r"(?s)damaged.*'zoom-900' is not a view"):
        raydet.load_bundle(tmp_path)


def test_a_member_falls_back_with_all_its_views(bundle_with_views):
    manifest = read_manifest(bundle_with_views)
    assert list(manifest.fusion_for(["rcnn"]).members) == ["rcnn@mirror", "rcnn@zoom-150"]
    assert list(manifest.fusion_for(["ldenet"]).members) == ["ldenet", "ldenet@mirror-130"]
    assert manifest.fusion_for(["rcnn", "ldenet"]) == manifest.fusion
    assert len(manifest.fallbacks) == 2


def test_each_view_has_a_heatmap(bundle_with_views, tmp_path):
    raydet.predict(bundle_with_views, IMAGE, tmp_path / "boxes.csv", heatmaps_to=tmp_path / "heat")
    names = {file.name.split(".")[2] for file in (tmp_path / "heat").iterdir()}
    assert names == {"ldenet", "ldenet@mirror-130", "rcnn@mirror", "rcnn@zoom-150"}


def test_heatmaps_are_drawn_for_several_batches(tmp_path):
    images = sorted(IMAGE.parent.iterdir())[:9]
    raydet.predict(STORED / "bundle", images, tmp_path / "boxes.csv", heatmaps_to=tmp_path / "heat")
    assert len(list((tmp_path / "heat").iterdir())) == 9 * 2


def test_a_member_with_views_can_start_another(bundle_with_views):
    assert find_trained(bundle_with_views / "ldenet.safetensors").spec.resize == Resize()


def test_exported_graphs_take_every_views_size(bundle_with_views, tmp_path):
    assert set(raydet.export(bundle_with_views, tmp_path, fp32=True).values()) == {"OpenVINO, f32"}
    assert not list(tmp_path.glob("*@*"))
    eager, fast = raydet.load_bundle(bundle_with_views), raydet.load_bundle(tmp_path)
    ours, right = fast.predict(IMAGE, 0), eager.predict(IMAGE, 0)
    assert ours.boxes[:8] == pytest.approx(right.boxes[:8], abs=0.02)
    assert ours.scores[:8] == pytest.approx(right.scores[:8], abs=1e-3)
