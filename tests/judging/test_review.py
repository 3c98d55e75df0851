import json
import shutil

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import raydet
from raydet.boxes import Detections
from raydet.cli import app
from raydet.data.io.legend import Legend
from raydet.errors import UserError
from raydet.judging.opinion import Opinion
from raydet.judging.suspects import suspects, worth_labelling

BOXES = np.array([[50 + 100 * place, 50, 40, 20, 0.3] for place in range(5)])


def opinion(boxes, scores, labels=0, votes=(1, 1)):
    found = Detections.of(boxes, labels, scores)
    return Opinion(found, np.outer(found.scores, votes))


def test_each_kind_of_damage_is_named_and_sound_labels_are_not_listed():
    boxes = np.vstack([BOXES[:2], BOXES[2] + [18, 5, 0, 0, 0], [900, 900, 20, 20, 0]])
    found = suspects([Detections.of(boxes, [0, 1, 0, 0])], [opinion(BOXES[:4], [0.8, 0.75, 0.7, 0.65])])
    assert [one.kind for one in found] == ["wrong class", "badly placed", "missing", "not found"]
    np.testing.assert_allclose([one.box.boxes[0] for one in found[:3]], BOXES[1:4])


def test_a_box_that_the_members_agree_on_comes_first():
    found = suspects(
        [Detections.of()] * 2, [opinion(BOXES[:1], 0.6, votes=votes) for votes in ([1, 0], [1, 1])]
    )
    assert [(one.image, one.agreement) for one in found] == [(1, 1), (0, 0.5)]


def test_crowds_difficult_objects_and_parts_of_objects_raise_no_suspicion():
    truth = Detections.of([[100, 50, 300, 90, 0], BOXES[3], BOXES[4]], difficult=[0, 1, 0], crowd=[1, 0, 0])
    part = BOXES[4] * [1, 1, 0.4, 0.9, 1]
    assert suspects([truth], [opinion([BOXES[4], BOXES[0], BOXES[1], part], [0.8, 0.7, 0.7, 0.4])]) == []


def test_one_box_around_two_labels_accuses_neither():
    truth = Detections.of([[40, 50, 18, 18, 0], [60, 50, 18, 18, 0]])
    assert {one.kind for one in suspects([truth], [opinion([[50, 50, 40, 20, 0]], 0.8)])} == {"not found"}


def test_the_images_to_label_are_the_doubtful_ones_and_no_two_are_alike():
    said = [opinion(BOXES[:1], score) for score in (0.8, 0.4, 0.39, 0.1)]
    assert [one.image for one in worth_labelling(said, np.eye(3)[[0, 1, 1, 2]], most=9)] == [1, 3, 0]


def test_a_review_finds_a_removed_label_and_its_tasks_hold_all_the_labels(
    finished_run, scenes, tmp_path, caplog
):
    labels = pd.read_csv(finished_run / "labels.csv")
    surest = pd.read_csv(finished_run / "predictions/val/ensemble.csv").nlargest(1, "score").iloc[0]
    near = (labels.image == surest.image) & (np.hypot(labels.cx - surest.cx, labels.cy - surest.cy) < 6)
    labels.loc[near, ["class", "cx", "cy", "w", "h", "angle_deg", "difficult"]] = None
    labels.to_csv(tmp_path / "labels.csv", index=False)
    words = ["data", "review", tmp_path / "labels.csv", finished_run, "--out", tmp_path / "review"]
    output = CliRunner().invoke(
        app, [*map(str, words), "--images", str(scenes / "JPEGImages")], catch_exceptions=False
    )
    assert "in 12 images" in output.stdout
    assert "has trained on 96 of the images" in caplog.text

    first = pd.read_csv(tmp_path / "review/review.csv").iloc[0]
    assert (first.image, first.kind, first.found_class) == (surest.image, "missing", surest["class"])
    assert "1. missing" in (tmp_path / "review/review.html").read_text()
    tasks = json.loads((tmp_path / "review/tasks.json").read_text())
    assert tasks[0]["data"]["image"].endswith(surest.image)
    back = raydet.read_dataset(tmp_path / "review/tasks.json")
    assert (len(back.samples), sum(map(len, back.truth))) == (116, labels["class"].count())
    assert len(back.split("test").samples) == 8


def test_unlabelled_images_come_without_copies_or_those_that_were_learnt(finished_run, scenes, tmp_path):
    (folder := tmp_path / "photos").mkdir()
    for name, old in {
        "a": "test-0000",
        "copy": "test-0000",
        "=b": "test-0001",
        "learnt": "train-0000",
    }.items():
        shutil.copy(scenes / "JPEGImages" / f"{old}.jpg", folder / f"{name}.jpg")
    (folder / "broken.jpg").write_text("no image")
    raydet.review_unlabelled(folder, finished_run / "bundle", tmp_path / "next")
    assert sorted(pd.read_csv(tmp_path / "next/review.csv").image) == ["'=b.jpg", "a.jpg"]
    tasks = json.loads((tmp_path / "next/tasks.json").read_text())
    assert [("annotations" in task, "predictions" in task) for task in tasks] == [(False, True)] * 2
    with pytest.raises(UserError, match="exists already"):
        raydet.review_unlabelled(folder, finished_run, tmp_path / "next")
    with pytest.raises(UserError, match="--device cuda:99"):
        raydet.review_unlabelled(folder, finished_run, tmp_path / "other", device="cuda:99")


def test_a_carved_test_split_is_left_out_and_the_tasks_keep_the_files_classes(finished_run, scenes, tmp_path):
    labels = pd.read_csv(finished_run / "labels.csv").drop(columns="split")
    labels.to_csv(tmp_path / "labels.csv", index=False)
    first, second, *_ = sorted(labels["class"].dropna().unique())
    options = {"legend": Legend(images=scenes / "JPEGImages"), "rename": {first: second}}
    for split, prefix in (None, "val"), ("test", "test"):
        result = raydet.review(
            tmp_path / "labels.csv", finished_run / "bundle", tmp_path / prefix, split=split, **options
        )
        assert {one.name.partition("-")[0] for one in result.dataset.samples} == {prefix}
    back = raydet.read_dataset(tmp_path / "val/tasks.json")
    names = [back.classes[label] for objects in back.truth for label in objects.labels]
    assert sorted(names) == sorted(labels["class"].dropna())


def test_unlabelled_images_take_changed_classes_but_no_split(finished_run, scenes, tmp_path):
    (folder := tmp_path / "photos").mkdir()
    for file in sorted(scenes.glob("JPEGImages/test-*.jpg"))[:3]:
        shutil.copy(file, folder)

    def chiefs(out, *options):
        words = ["data", "review", folder, finished_run, "--unlabelled", "--out", tmp_path / out, *options]
        CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
        return set(pd.read_csv(tmp_path / out / "review.csv").found_class.dropna())

    name = min(chiefs("plain"))
    assert "part" in chiefs("renamed", "--rename", f"{name}=part")
    assert name not in chiefs("ignored", "--ignore", name)
    for options, message in (
        (("--split", "val"), "Leave out the options"),
        (("--ignore", "x"), "no class 'x'"),
    ):
        with pytest.raises(UserError, match=message):
            chiefs("refused", *options)
