import shutil

import numpy as np
import pytest
import torch

import raydet
from raydet.boxes import Detections
from raydet.bundle.folder import load_bundle
from raydet.bundle.manifest import read_manifest
from raydet.cluster.resources import Node
from raydet.config import load_config
from raydet.data.io.predictions import read_predictions
from raydet.data.seen import read_seen
from raydet.detectors.committee import Committee
from raydet.errors import UserError
from raydet.inference.member import Member
from raydet.inference.weights import load_detector
from raydet.pipeline.conclude import conclude
from raydet.planning.forecast import Hardware
from raydet.planning.plan import make_plan
from raydet.training.folds import join_folds
from raydet.training.loop import work
from raydet.training.prepare import prepare

CPU = torch.device("cpu")


def names(job, split):
    return {sample.name for sample in job.dataset.split(split).samples}


def test_every_image_but_the_test_ones_trains_and_calibrates_and_groups_stay_together(
    recipe, scenes, tmp_path
):
    data = shutil.copytree(scenes, tmp_path / "data")
    plan = make_plan(
        load_config(recipe, ["data.folds=3", r"data.group_pattern=^\w+-\d+(?=\d\.)"]), data, tmp_path / "run"
    )
    pool = {sample.name for sample in plan.inputs.dataset.samples if sample.split != "test"}
    groups = {sample.name: sample.group for sample in plan.dataset.samples}
    assert 5 < len(set(groups.values())) < 20
    for job in plan.jobs.values():
        assert names(job, "val") == pool
        assert sorted(name for fold in job.folds for name in names(fold, "val")) == sorted(pool)
        for fold in job.folds:
            assert names(fold, "train") == pool - names(fold, "val")
            assert not {groups[name] for name in names(fold, "train")} & {
                groups[name] for name in names(fold, "val")
            }
            assert 25 < len(names(fold, "val")) < 47
    assert len({job.folder.path for job in plan.trainings}) == 6


def test_too_few_groups_for_the_folds_are_refused(recipe, scenes, tmp_path):
    with pytest.raises(UserError, match="too much of one group, for 3 folds"):
        make_plan(load_config(recipe, ["data.folds=3", r"data.group_pattern=^[a-z]+"]), scenes, tmp_path)


class Fixed(torch.nn.Module):
    oriented = True

    def __init__(self, boxes, scores):
        super().__init__()
        self.found = Detections.of(boxes, scores=scores)

    def predict(self, images):
        return [self.found] * len(images)


def test_a_committee_averages_one_box_of_each_network_and_a_majority_keeps_its_score():
    first = Fixed([[50, 50, 40, 20, 0], [51, 50, 40, 20, 0], [200, 200, 30, 10, 0]], [0.9, 0.85, 0.6])
    committee = Committee([first, Fixed([[57, 50, 40, 20, 0]], [0.85]), Fixed([], [])])
    [found] = committee.predict(torch.zeros(1, 3, 8, 8))
    np.testing.assert_allclose(found.scores, [0.85, 0.2])
    np.testing.assert_allclose(found.boxes, [[53.4, 50, 40, 20, 0], [200, 200, 30, 10, 0]])


def test_folds_become_one_member_that_is_calibrated_out_of_fold(recipe, few_scenes, tmp_path):
    changes = [
        "members.yolo=null",
        "data.folds=2",
        "members.rcnn.train.epochs=1",
        "members.rcnn.views=[mirror]",
    ]
    plan = make_plan(load_config(recipe, changes), few_scenes, tmp_path / "run")
    job = plan.jobs["rcnn"]
    for fold in job.folds:
        prepare(fold)
        work(fold, CPU)
    join_folds(job)
    work(job, CPU)
    conclude(plan, Hardware([Node(1, 0)]).scalings([job]), {})

    val = plan.dataset.split("val")
    saved = read_predictions(tmp_path / "run/predictions/val/rcnn@mirror.csv", val)
    bundle = load_bundle(tmp_path / "run/bundle")
    assert len(saved) == 10
    for sample, found in zip(val.samples, saved, strict=True):
        [fold] = [fold for fold in job.folds if sample.name not in names(fold, "train")]
        member = Member(fold.spec, load_detector(fold.spec, fold.folder.weights, CPU)).viewed("mirror")
        np.testing.assert_allclose(found.scores, member.predict(bundle.read(sample.path)).scores, atol=1e-4)

    test = plan.dataset.split("test")
    reported = read_predictions(tmp_path / "run/predictions/test/ensemble.csv", test)[0]
    served = bundle.predict(test.samples[0].path, min_score=0)
    assert len(served)
    np.testing.assert_allclose(served.scores[:5], reported.scores[:5], atol=1e-3)
    assert "Each member is 2 networks" in (tmp_path / "run/report.html").read_text()
    assert read_manifest(tmp_path / "run/bundle").format_version == 2
    assert set(read_seen([str(tmp_path / "run/bundle")]).values()) == {"train"}

    assert "OpenVINO" in raydet.export(tmp_path / "run/bundle", tmp_path / "exported", fp32=True)["rcnn"]
    exported = load_bundle(tmp_path / "exported").predict(test.samples[0].path, min_score=0)
    np.testing.assert_allclose(exported.scores[:5], served.scores[:5], atol=1e-2)


def test_a_member_that_starts_from_a_committee_is_one_network(recipe, few_scenes, tmp_path):
    job = make_plan(load_config(recipe, ["data.folds=2"]), few_scenes, tmp_path).jobs["rcnn"]
    architecture = job.spec.architecture
    assert isinstance(architecture.build(), Committee)
    assert architecture.with_classes(len(job.dataset.classes)) == job.folds[0].spec.architecture
