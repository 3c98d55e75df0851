import csv
import json
import statistics
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import optuna
import psutil
import pytest
import ray
import requests
from optuna.trial import TrialState

import raydet
from raydet.cluster.resources import Node
from raydet.cluster.start import connected
from raydet.config import TrainConfig, load_config
from raydet.data.io.labels import read_dataset
from raydet.data.io.predictions import write_predictions
from raydet.errors import UserError
from raydet.metrics import evaluate
from raydet.storage import Store
from raydet.tuning.search import Asha
from raydet.tuning.space import RANDOM_TRIALS
from raydet.tuning.study import OptunaStudy
from raydet.tuning.sweep import Sweep
from raydet.tuning.trials import pauses
from raydet.tuning.tune import trials_at_once

CONFIGS = Path(__file__).parents[2] / "configs"
LR = "tune.space.members.yolo.train.lr"
SHORT = ("members.yolo.train.epochs=4", "members.yolo.train.val_every=2")


def table(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def study_in(out):
    name = json.loads((out / "tune.json").read_text())["study"]
    return optuna.load_study(study_name=name, storage=f"sqlite:///{out}/study.db")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ([], "no `tune` section"),
        (["tune.space.members.yolo.train.rl=[1, 2]"], "train.rl: unknown key"),
        (["tune.space.members.yolo.model.sise=[n, s]"], "sise: unknown key"),
        (["tune.space.members.yoyo.train.lr=[1, 2]"], "no member called 'yoyo'"),
        (["tune.space.lr=[1, 2]"], "whole dotted key"),
        ([f"{LR}={{low: -1, high: 1}}"], "lr=-1"),
        ([f"{LR}={{low: 2, high: 1}}"], "low must be below high"),
        ([f"{LR}=[1]", "tune.space.members.rcnn.train.lr=[1]"], "trains one member"),
        (["tune.space.data.nms_iou=[0.3]"], "Set tune.member"),
        (["tune.member=yolo", "tune.space.data.split_seed=[1]"], "could not be compared"),
        (["tune.member=yolo", "tune.space.ensemble.iou=[0.3]"], "Give tune.partners"),
        ([f"{LR}=[1]", "tune.partners.rcnn=nowhere.csv"], "nowhere.csv"),
        ([f"{LR}=[1]", "members.yolo.resources.cpus=9999"], "no room"),
        (
            [
                "members.yolo.model={name: ldenet, size: n}",
                "tune.space.members.yolo.model.dysample_groups={low: 1, high: 8}",
            ],
            "dysample_groups=3.*multiple of 3",
        ),
    ],
)
def test_mistakes_stop_a_sweep_before_it_writes(recipe, few_scenes, tmp_path, overrides, message):
    with pytest.raises(UserError, match=f"(?s){message}"):
        raydet.tune(load_config(recipe, overrides), few_scenes, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("name", "own", "checked"),
    [
        ("sweep-mcm", [32, 0, 3], 24),
        ("sweep-dysample", [4, "lp"], 8),
        ("ablation-mcm", [], 4),
        ("ablation-ldenet", [], 8),
    ],
)
def test_the_shipped_sweeps_can_be_built(few_scenes, tmp_path, name, own, checked):
    sweep = Sweep(load_config(CONFIGS / f"{name}.yaml"), few_scenes, Store(tmp_path))
    assert list(sweep.own.values()) == own
    assert len({sweep.plan(settings).fingerprint for settings in sweep.space.to_check()}) == checked


def test_a_sweep_that_could_not_begin_leaves_its_folder_free(recipe, few_scenes, tmp_path):
    for seed in (1, 2):
        config = load_config(
            recipe, [f"{LR}=[1]", f"members.yolo.train.seed={seed}", "tune.storage=nonsense"]
        )
        with pytest.raises(UserError, match=r"tune\.storage"):
            raydet.tune(config, few_scenes, tmp_path)


def test_rows_in_another_order_are_another_sweep(recipe, few_scenes, tmp_path):
    rows = ["tune.rows.a.members.yolo.train.lr=0.1", "tune.rows.b.members.yolo.train.lr=0.2"]
    first, second = (
        Sweep(load_config(recipe, one), few_scenes, Store(tmp_path)) for one in (rows, rows[::-1])
    )
    assert first.fingerprint != second.fingerprint


def sweep_beside(recipe, data, folder, splits, *overrides):
    """With a partner that gives the labels of these splits as its boxes."""
    dataset = read_dataset(data)
    found = [(sample.name, sample.objects) for sample in dataset.samples if sample.split in splits]
    write_predictions(folder / "partner.csv", dataset.classes, found)
    config = load_config(recipe, [f"{LR}=[1]", f"tune.partners.other={folder}/partner.csv", *overrides])
    return Sweep(config, data, Store(folder / "out"))


def test_a_partner_with_another_val_split_is_refused(recipe, few_scenes, tmp_path):
    with pytest.raises(UserError, match=r"partners\.other: .* not in this sweep's val split"):
        sweep_beside(recipe, few_scenes, tmp_path, ["val", "test"])


def test_a_partners_classes_are_renamed_as_the_labels_are(recipe, few_scenes, tmp_path):
    first = read_dataset(few_scenes).classes[0]
    objective = sweep_beside(recipe, few_scenes, tmp_path, ["val"], f"data.rename.{first}=zeta").objective
    assert evaluate(objective.val.truth, objective.partners["other"], objective.val.classes).map50 == 1


def test_trials_pause_only_where_a_run_validates():
    assert pauses(TrainConfig(epochs=12), 25) == {25: 3, 50: 6}
    assert pauses(TrainConfig(epochs=36, val_every=4), 25) == {25: 12, 50: 20}
    assert pauses(TrainConfig(epochs=12, val_every=12), 25) == pauses(TrainConfig(), 100) == {}


@pytest.mark.parametrize(
    ("number", "score", "decision"), [(5, 0.2, "STOP"), (5, 0.4, "CONTINUE"), (0, 0, "CONTINUE")]
)
def test_asha_remembers_earlier_trials_and_spares_the_first(number, score, decision):
    earlier = [SimpleNamespace(number=n, intermediate_values={25: n / 4 - 0.2}) for n in (1, 2, 3)]
    asha, trial = Asha(25, earlier), SimpleNamespace(trial_id="new", config={"number": number})
    asha.on_trial_add(None, trial)
    assert asha.on_trial_result(None, trial, {"percent": 25, "score": score}) == decision


@pytest.mark.parametrize(("trials", "at_once"), [(16, 4), (40, 10), (200, 16)])
def test_on_16_gpus_half_of_a_search_learns_from_results(recipe, few_scenes, tmp_path, trials, at_once):
    config = load_config(recipe, [f"{LR}={{low: 0.001, high: 0.1}}", f"tune.trials={trials}"])
    sweep = Sweep(config, few_scenes, Store(tmp_path))
    assert trials_at_once(sweep, [Node(8, 1)] * 16)[1] == at_once
    assert trials - (at_once + RANDOM_TRIALS - 1) >= trials / 2


def test_side_by_side_trials_close_in_on_the_best_value(recipe, few_scenes, tmp_path):
    config = load_config(recipe, [f"{LR}={{low: 0.001, high: 1.0}}", "tune.trials=40"])
    sweep = Sweep(config, few_scenes, Store(tmp_path))
    study = OptunaStudy("sqlite://", "test", sweep.space, lambda _: None)
    running = [study.begin() for _ in range(trials_at_once(sweep, [Node(8, 1)] * 16)[1])]
    misses = []
    while trial := running.pop(0):
        misses.append(abs(trial.params["members.yolo.train.lr"] - 0.8))
        study.complete(trial, -misses[-1])
        running.append(study.begin())
    assert statistics.median(misses[-20:]) < 0.15  # random draws would give 0.3


def test_an_ablation_takes_every_gpu(recipe, few_scenes, tmp_path):
    sweep = Sweep(load_config(recipe, [f"{LR}=[0.1, 0.2]", "tune.seeds=9"]), few_scenes, Store(tmp_path))
    assert trials_at_once(sweep, [Node(8, 1)] * 16)[1] == 16


@pytest.mark.long
def test_trials_that_differ_in_suppression_share_one_training(recipe, scenes, tmp_path):
    config = load_config(recipe, ["tune.member=yolo", "tune.space.data.max_boxes=[300, 1]"])
    many, one = raydet.tune(config, scenes, tmp_path).trials
    assert many.folder == one.folder
    assert many.score > one.score > 0


def test_a_sweep_prunes_records_failures_and_writes_a_recipe(recipe, scenes, finished_run, tmp_path):
    # One at a time: ASHA spares a trial that reaches a rung before any other.
    config = load_config(recipe, [f"{LR}=[0.003, 1.0e-9, 1.0e+30]", "tune.concurrent=1"])
    tuned = raydet.tune(config, scenes, tmp_path)

    rows = {float(row["members.yolo.train.lr"]): row for row in table(tmp_path / "trials.csv")}
    assert {lr: row["state"] for lr, row in rows.items()} == {
        0.003: "complete",
        1e-9: "pruned",
        1e30: "failed",
    }
    assert "diverged" in rows[1e30]["cause"]
    assert not list(tmp_path.rglob("checkpoint*"))
    assert {trial.state for trial in study_in(tmp_path).trials} == {
        TrialState.COMPLETE,
        TrialState.PRUNED,
        TrialState.FAIL,
    }
    # The first trial is the recipe's own run, though it paused on the way, and it saw no test image.
    assert (finished_run / rows[0.003]["folder"]).exists()
    assert not list(tmp_path.rglob("test-*"))
    assert tuned.best == {}
    assert load_config(tmp_path / "best.yaml") == load_config(recipe)
    assert all((tmp_path / name).stat().st_size for name in ("history.png", "importance.png"))

    assert raydet.tune(config, scenes, tmp_path) == tuned
    with pytest.raises(UserError, match="other settings or data"):
        raydet.tune(load_config(recipe, [f"{LR}=[0.003, 0.001]"]), scenes, tmp_path)


def test_the_table_holds_each_trial_as_soon_as_it_ends(recipe, few_scenes, tmp_path, monkeypatch):
    def one_trial_then_ctrl_c(sweep, study, *_):
        study.complete(study.begin(), 0.25)
        study.begin()
        raise KeyboardInterrupt

    monkeypatch.setattr("raydet.tuning.tune._run", one_trial_then_ctrl_c)
    with pytest.raises(KeyboardInterrupt):
        raydet.tune(load_config(recipe, [f"{LR}=[0.003, 0.001]"]), few_scenes, tmp_path)
    assert [(row["trial"], row["score"]) for row in table(tmp_path / "trials.csv")] == [("0", "0.25")]


def test_trials_from_an_earlier_fusion_are_scored_again(recipe, few_scenes, tmp_path, monkeypatch):
    def as_release_1_did(sweep, study, *_):
        """Each trial finds every object, and was given a score that today's fusion would not give."""
        val = sweep.objective.val
        for name in ("val-0123456789ab.csv", "val-after-3.csv"):
            trial = study.begin()
            study.note(trial, "folder", folder := f"members/yolo/{trial.number}")
            found = [(sample.name, sample.objects) for sample in val.samples]
            write_predictions(sweep.store.path / folder / name, val.classes, found)
            if "after" in name:
                study.passed(trial, 25, 0.01)
                study.prune(trial)
            else:
                study.complete(trial, 0.02)

    monkeypatch.setattr("raydet.tuning.tune._run", as_release_1_did)
    config = sweep_beside(recipe, few_scenes, tmp_path, ["val"], f"{LR}=[0.003, 0.001]").config
    out = tmp_path / "out"
    assert [trial.score for trial in raydet.tune(config, few_scenes, out).trials] == [0.02, 0.01]
    record = json.loads((out / "tune.json").read_text())
    del record["revision"]
    (out / "tune.json").write_text(json.dumps(record))
    tuned = raydet.tune(config, few_scenes, out)
    assert [(trial.state, trial.score) for trial in tuned.trials] == [("complete", 1), ("pruned", 1)]
    assert raydet.tune(config, few_scenes, out) == tuned
    assert len(optuna.get_all_study_names(f"sqlite:///{out}/study.db")) == 2


@pytest.mark.long
def test_a_killed_sweep_continues_and_opens_in_the_dashboard(recipe, scenes, tmp_path, wait_until, free_port):
    command = [sys.executable, "-m", "raydet", "tune", recipe, "--data", scenes, "--out", tmp_path, *SHORT]
    command += [f"{LR}={{low: 0.001, high: 0.004}}", "tune.trials=2"]
    with subprocess.Popen(command) as first:
        wait_until(lambda: list(tmp_path.glob("checkpoints/*/yolo-*/checkpoint_000001/checkpoint.pt")))
        family = psutil.Process(first.pid).children(recursive=True)
        first.kill()
    psutil.wait_procs(family, timeout=30)
    files = [file for file in tmp_path.rglob("*") if file.is_file() and file.suffix != ".pt"]
    assert not [file for file in files if b"sqlite://" in file.read_bytes()]  # a URL may hold a password
    begun = [trial.params for trial in study_in(tmp_path).trials]

    second = subprocess.run([*command, "tune.trials=3"], capture_output=True, text=True, check=True)
    trials = study_in(tmp_path).trials
    assert "continuing" in second.stderr
    assert [trial.params for trial in trials][: len(begun)] == begun
    assert [trial.state in (TrialState.COMPLETE, TrialState.PRUNED) for trial in trials] == [True] * 3

    port, program = free_port(), Path(sys.executable).with_name("optuna-dashboard")
    with subprocess.Popen([program, f"sqlite:///{tmp_path}/study.db", "--port", str(port)]) as dashboard:
        try:
            wait_until(psutil.Process(dashboard.pid).net_connections, 60)
            shown = requests.get(f"http://127.0.0.1:{port}/api/studies/1", timeout=60).json()["trials"]
        finally:
            dashboard.terminate()
    assert [trial["state"].upper() for trial in shown] == [trial.state.name for trial in trials]


@pytest.mark.long
def test_a_stopped_trial_of_several_workers_frees_them(recipe, scenes, tmp_path, wait_until):
    overrides = [f"{LR}=[0.003, 1.0e-9]", "members.yolo.resources.workers=2"]
    with connected():
        tuned = raydet.tune(load_config(recipe, overrides), scenes, tmp_path)
        wait_until(lambda: ray.available_resources().get("CPU") == ray.cluster_resources()["CPU"], 30)
    assert [trial.state for trial in tuned.trials] == ["complete", "pruned"]
    assert len(json.loads((tmp_path / tuned.trials[0].folder / "workers.json").read_text())) == 2


@pytest.mark.long
def test_the_ensembles_score_can_be_the_objective_on_s3(recipe, scenes, finished_run, bucket):
    partner = finished_run / "predictions" / "val" / "rcnn.csv"
    overrides = [f"tune.partners.rcnn={partner}", "tune.member=yolo", "tune.space.ensemble.iou=[0.3, 0.99]"]
    config = load_config(recipe, [*overrides, "ensemble.iou=0.3", "tune.grace_percent=100"])
    tuned = raydet.tune(config, bucket.put_folder("data", scenes), f"{bucket.url}/sweep")

    fused, doubled = tuned.trials
    assert fused.folder == doubled.folder  # one training serves both
    assert fused.score > doubled.score + 0.02  # at IoU 0.99 each object is reported twice
    assert {"sweep/study.db", "sweep/best.yaml", "sweep/trials.csv"} <= set(bucket.files("sweep"))
    assert raydet.tune(config, f"{bucket.url}/data", f"{bucket.url}/sweep") == tuned
