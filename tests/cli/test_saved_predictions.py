import json
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from raydet.cli import app
from raydet.config import EnsembleConfig
from raydet.data.io.labels import read_dataset
from raydet.ensemble import apply_files, fit_files
from raydet.errors import UserError
from raydet.metrics import evaluate_files

HEADER = "image,class,cx,cy,w,h,angle_deg"
SPLITS = {"v.jpg": "val", "t.jpg": "test"}


def write(name, last_column, rows):
    Path(name).write_text("\n".join([f"{HEADER},{last_column}", *rows]))


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    boxes = ["smoke,20,20,30,10,0", "[red]fire,80,20,30,10,0"]
    write(
        "labels.csv", "split", [f"{image},{box},{split}" for image, split in SPLITS.items() for box in boxes]
    )
    write("a.csv", "score", [f"{image},{boxes[0]},0.9" for image in SPLITS])
    write("test-only.csv", "score", [f"t,{box},0.9" for box in boxes])
    Path("b").mkdir()
    Path("b/comp4_det_test_[red]fire.txt").write_text("v 0.8 65 15 95 25\nt 0.6 65 15 95 25\n")


def raydet(command):
    result = CliRunner().invoke(app, command.split(), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def scores(arguments):
    return json.loads(raydet(f"eval labels.csv {arguments} --json"))


def test_fit_on_val_then_apply_and_score():
    assert "ensemble" in raydet(
        "fuse fit labels.csv a=a.csv b=b --out f.json --method soft-nms --calibrator none"
    )
    assert json.loads(Path("f.json").read_text())["thresholds"] == {"smoke": 0.4, "[red]fire": 0.4}
    raydet("fuse apply f.json b=b a=a.csv --out fused.csv")
    assert [scores(f"{name} --split test")["map50"] for name in ["a.csv", "b", "fused.csv"]] == [0.5, 0.5, 1]


def test_apply_takes_the_members_that_fit_was_given():
    assert "Left out  twin: its boxes are those of a" in raydet(
        "fuse fit labels.csv a=a.csv twin=a.csv b=b --out f"
    )
    for members in ("a=a.csv twin=a.csv b=b", "a=a.csv b=b"):
        raydet(f"fuse apply f {members} --out fused.csv")
        assert scores("fused.csv --split test")["map50"] == 1


def test_reports():
    raydet("fuse fit labels.csv a=a.csv b=b --out f --report r.html --latency a=7 --parameters a=3e6")
    assert all(part in Path("r.html").read_text() for part in ("1 test images", "3.00 M", "7 ms"))
    assert scores("a.csv --report r.html")["map50"] == 0.5
    assert "2 val and test images" in Path("r.html").read_text()


def test_eval_defaults_to_the_splits_that_are_predicted():
    assert scores("test-only.csv")["map50"] == 1
    assert scores("a.csv")["per_class"]["smoke"]["objects"] == 2


def test_predictions_for_only_some_images_are_pointed_out(caplog):
    write("labels.csv", "difficult", [f"{image},smoke,20,20,30,10,0,0" for image in SPLITS])
    assert scores("a.csv")["map50"] == 1
    assert "names only" not in caplog.text
    assert scores("test-only.csv")["map50"] == 0.5
    assert "names only 1 of the 2" in caplog.text


def test_python_takes_paths_as_text():
    assert read_dataset("labels.csv").classes == ("[red]fire", "smoke")
    fit_files("labels.csv", {"a": "a.csv", "b": "b"}, "f.json", EnsembleConfig())
    apply_files("f.json", {"a": "a.csv", "b": "b"}, "fused.csv")
    assert evaluate_files("labels.csv", "fused.csv").map50 == 1


def test_names_in_tables_are_not_markup():
    assert "[red]fire" in raydet("eval labels.csv a.csv")


def test_class_changes_apply_to_both_sides():
    assert scores("test-only.csv --rename smoke=plume --ignore [red]fire")["per_class"]["plume"]["ap50"] == 1
    write("other.csv", "score", ["t,Smoke,20,20,30,10,0,0.9"])
    with pytest.raises(UserError, match="unknown class 'Smoke'"):
        scores("other.csv")
    assert scores("other.csv --rename Smoke=smoke")["map50"] == 0.5


def test_a_class_that_only_the_predictions_have_is_reported(caplog):
    with Path("test-only.csv").open("a") as file:
        file.write("\nt,cloud,5,5,5,5,0,0.9")
    result = scores("test-only.csv")
    assert (result["map50"], result["per_class"]["cloud"]["detections"]) == (1, 1)
    assert "the labels have no 'cloud'" in caplog.text


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("eval labels.csv a.csv --split train", "has no 'train' split. Give --split val or test"),
        ("eval labels.csv lost.csv", "lost.csv: no such file"),
        ("eval a.csv labels.csv", "no header with the column score"),
        ("eval labels.csv a.csv --ignore smog", "no class 'smog'"),
        ("fuse fit labels.csv a=test-only.csv --out f.json", "predicts none of the val images"),
        ("fuse fit labels.csv a.csv --out f.json", "not of the form NAME=PREDICTIONS"),
        ("fuse fit labels.csv a=a.csv a=b --out f.json", "given twice"),
        ("fuse fit labels.csv a=a.csv --out f.json --calibrator magic", "calibrator: .*'linear'"),
        ("fuse fit labels.csv a=a.csv --out labels.csv", "would change the input"),
        ("fuse fit labels.csv a=a.csv --out f --report f", "both --out and --report"),
        ("fuse fit labels.csv a=a.csv --out f --latency b=1", "no such member"),
        ("fuse fit labels.csv a=a.csv --out f --latency a=fast", "Write a plain number"),
        ("fuse fit labels.csv a=a.csv --out f --latency-budget 5", "needs the latency of 'a'"),
        ("eval labels.csv a.csv --report a.csv", "would change the input"),
        ("fuse apply f.json a=a.csv --out ./a.csv", "would change the input"),
        ("fuse apply labels.csv a=a.csv --out out.csv", "not a fusion file"),
    ],
)
def test_mistakes(command, cause):
    with pytest.raises(UserError, match=cause):
        raydet(command)


@pytest.mark.parametrize(
    ("commands", "unwanted"),
    [
        (["--help", "fuse fit --help"], ["numpy", "numba", "torch", "ray"]),
        (
            [
                "fuse fit labels.csv a=a.csv --out f --report r",
                "fuse apply f a=a.csv --out o",
                "eval labels.csv o",
                "data check labels.csv",
                "data convert labels.csv --to dota --out d --carve",
            ],
            ["torch", "ray"],
        ),
    ],
)
def test_commands_import_nothing_heavy(commands, unwanted, pytestconfig):
    script = f"""
import sys
sys.path.insert(0, {str(pytestconfig.rootpath)!r})
from raydet.cli import app
for command in {commands}:
    app(command.split(), standalone_mode=False)
print([name for name in {unwanted} if name in sys.modules])
"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert output.splitlines()[-1] == "[]"
