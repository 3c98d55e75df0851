"""Plans for declared hardware, whose speed is declared too."""

from types import SimpleNamespace

import numpy as np
import pytest
import yaml
from PIL import Image

from raydet.boxes import Detections
from raydet.cluster.resources import Node
from raydet.config import load_config
from raydet.data.dataset import Dataset, Sample
from raydet.data.io.formats.csv import write_labels
from raydet.data.pixels.scenes import write_scenes
from raydet.durations import seconds_in
from raydet.errors import UserError
from raydet.planning import forecast
from raydet.planning.figures import Figures
from raydet.planning.forecast import Forecaster, Hardware
from raydet.planning.inputs import Inputs
from raydet.planning.overrides import before_planning, with_overrides
from raydet.planning.plan import make_plan
from raydet.planning.planner import Planner
from raydet.planning.portfolio import Sizing
from raydet.planning.speed import Speed
from raydet.storage import Store

LAPTOP, ONE_GPU, MANY_GPUS = [Node(2, 0)], [Node(8, 1)], [Node(32, 8)] * 4
PAPERS = {"mcm-oriented-rcnn", "ldenet", "s2anet"}


@pytest.fixture(scope="module")
def noise(tmp_path_factory):
    """Labels of unlike images: 400 in train, and in val 30 objects or 90."""
    folder, rng = tmp_path_factory.mktemp("noise"), np.random.default_rng(0)
    splits = ["train"] * 400 + ["val"] * 30 + ["test"] * 30
    for index in range(len(splits)):
        Image.fromarray(rng.integers(256, size=(96, 96), dtype=np.uint8)).save(folder / f"{index}.png")
    for name, count in ("few", 1), ("many", 3):
        objects = Detections.of([[20 + 25 * place, 40, 20, 14, 0] for place in range(count)])
        samples = tuple(Sample(f"{i}.png", objects, split=split) for i, split in enumerate(splits))
        write_labels(folder / f"{name}.csv", Dataset(("a",), samples, False))
    return folder


@pytest.fixture
def plan(noise, tmp_path, monkeypatch):
    monkeypatch.setattr(forecast, "machine_load", lambda: 1)

    def outline(nodes, *overrides, labels="many", fetches=lambda model, _: True, step=0.2, earlier=None):
        inputs, store = Inputs(before_planning(overrides), noise / f"{labels}.csv"), Store(tmp_path)
        forecaster = Forecaster(Hardware(nodes), lambda _: Speed(step, 0.05))
        planner = Planner(inputs, store, forecaster, overrides, fetches)
        made = planner.extended(earlier) if earlier else planner.outline()
        config = with_overrides(made.recipe, overrides)
        return config, made, forecaster.forecast(make_plan(config, inputs, store))

    return outline


def test_a_laptop_gets_two_unlike_members_with_views_in_an_ordinary_recipe(plan, tmp_path):
    config, outline, expected = plan(LAPTOP, "time=20m")
    assert [member.model.name for member in config.members.values()] == ["oriented-rcnn", "rtmdet-r"]
    assert all(member.views and member.weights == "pretrained" for member in config.members.values())
    assert (config.data.folds, config.tune) == (None, None)
    assert expected.least < 1200 < expected.whole
    (tmp_path / "plan.yaml").write_text(yaml.safe_dump(outline.recipe))
    assert load_config(tmp_path / "plan.yaml") == config


def test_tiles_take_less_time_the_more_of_their_images_fit_on_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(forecast, "machine_load", lambda: 1)
    monkeypatch.setattr(Forecaster, "_decode", lambda *_: 0.5)
    write_scenes(tmp_path / "data", {"train": 10, "val": 2, "test": 2}, size=256)
    config = load_config("thermal-cpu", ["data.tile=96", "members.*.weights=scratch"])
    made = make_plan(config, Inputs(config, tmp_path / "data"), Store(tmp_path / "run"))

    def seconds(allowed, free):
        """With this many times the images' size."""
        size = 10 * 256 * 256 * 3
        monkeypatch.setenv("RAYDET_TILE_CACHE_GB", str(allowed * size / 1e9))
        monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=free * size))
        return Forecaster(Hardware(LAPTOP), lambda _: Speed(0.2, 0.05)).forecast(made).training.whole

    none, whole = seconds(0, 9), seconds(1, 9)
    assert none > 2 * whole
    assert seconds(2, 9) == pytest.approx(whole)
    assert whole < seconds(0.5, 9) == pytest.approx(seconds(9, 1))


def test_a_small_val_gets_folds_only_if_each_has_time_to_learn(plan):
    config, outline, _ = plan(LAPTOP, "time=30m", labels="few")
    assert config.data.folds == 3
    assert any("only 30 objects" in reason for reason in outline.reasons)
    assert plan(LAPTOP, "time=5m", labels="few")[0].data.folds is None


def test_little_time_on_one_core_gets_one_member(plan):
    assert list(plan([Node(1, 0)], "time=80s")[0].members) == ["rcnn"]


def test_a_gpu_gets_the_papers_members_at_full_size(plan):
    config, _, _ = plan(ONE_GPU, "time=30m")
    assert config.members.keys() == PAPERS
    assert config.members["mcm-oriented-rcnn"].model.backbone == "resnext50_32x4d"
    assert not any("width" in member.model.model_extra for member in config.members.values())


def test_spare_time_and_gpus_go_to_folds_and_a_search(plan):
    config, _, expected = plan(MANY_GPUS, "time=2h")
    assert config.members.keys() > PAPERS
    assert config.data.folds == 5
    assert config.tune.first
    assert config.tune.trials >= 32
    assert expected.whole < 3600


def test_gpus_share_the_batches_of_members_that_cannot_finish(plan):
    config, _, _ = plan([Node(48, 6)], "time=10m")
    assert {name: one.resources.workers for name, one in config.members.items()} == dict.fromkeys(PAPERS, 2)
    assert config.tune is None


@pytest.mark.parametrize(("step", "least", "most"), [(0.02, 200, 400), (2, 1800, 1800), (20, 6000, 7000)])
def test_without_a_time_one_is_chosen_and_said(plan, step, least, most):
    config, outline, _ = plan(LAPTOP, step=step)
    assert least <= seconds_in(config.time) <= most
    assert any(f"takes up to {config.time}" in reason for reason in outline.reasons)


def test_the_plan_makes_do_with_the_weights_that_can_be_had(plan):
    config, outline, _ = plan(
        LAPTOP, "time=9m", fetches=lambda model, _: model.model_extra.get("backbone") == "resnet18"
    )
    assert {member.model.backbone for member in config.members.values()} == {"resnet18"}
    assert any("convnext_atto cannot be fetched" in reason for reason in outline.reasons)
    config, outline, _ = plan(LAPTOP, "time=9m", fetches=lambda *_: False)
    assert {member.weights for member in config.members.values()} == {"scratch"}
    assert any("starts from scratch" in reason for reason in outline.reasons)
    plan(LAPTOP, "time=9m", "members.*.weights=scratch", fetches=lambda *_: pytest.fail("it fetched"))


def test_overrides_win_and_the_search_leaves_them_alone(plan):
    config, outline, _ = plan(
        MANY_GPUS, "time=2h", "members.*.train.lr=0.01", "data.folds=null", "members.ldenet=null"
    )
    assert {member.train.lr for member in config.members.values()} == {0.01}
    assert "ldenet" not in config.members
    assert config.data.folds is None
    assert not any("folds" in reason for reason in outline.reasons)
    assert [key for key in config.tune.space if key.endswith("lr")] == []
    with pytest.raises(UserError, match=r"members.rcn: the plan has no such member. Name one of rcnn"):
        plan(LAPTOP, "time=9m", "members.rcn.train.epochs=3")


def test_more_time_keeps_the_members_and_adds_others(plan):
    short, outline, _ = plan(LAPTOP, "time=10m")
    long, _, _ = plan(LAPTOP, "time=3h", earlier=outline)
    assert {name: long.members[name] for name in short.members} == short.members
    assert len(long.members) > len(short.members)


def figures(side, boxes, empty=0, oriented=False):
    objects = [Detections.of(boxes)] * 20 + [Detections.of()] * empty
    samples = (
        Sample(str(i), one, size=(side, side * 3 // 4), split="train") for i, one in enumerate(objects)
    )
    return Figures.of(Dataset(("a",), tuple(samples), oriented))


@pytest.mark.parametrize("gpus", [False, True])
@pytest.mark.parametrize("side", [64, 320, 1920, 8000])
@pytest.mark.parametrize("share", [0.004, 0.05, 0.7])
def test_any_size_of_image_and_object_stays_visible_and_bounded(side, share, gpus):
    size = max(side * share, 8)
    sizing = Sizing(figures(side, [side / 2, side / 3, size, size, 0]), gpus)
    shown = min(sizing.zoom, sizing.max_side / min(side, sizing.tile or side))
    assert size * shown >= 9.5
    assert 96 <= sizing.crop <= (1024 if gpus else 352)
    assert sizing.tile is None or sizing.tile > 3 * size


def test_emptiness_and_tilt_are_read_from_the_labels():
    plain, other = (
        figures(640, [99, 99, 60, 20, 0]),
        figures(640, [99, 99, 60, 20, 0.5], empty=80, oriented=True),
    )
    assert (Sizing(plain, False).rotation, Sizing(plain, False).empty_share) == (0, None)
    assert (Sizing(other, False).rotation, Sizing(other, False).empty_share) == (15, 0.33)
