import pytest

from raydet.config import load_config, shipped_recipes
from raydet.errors import UserError

MINIMAL = "members:\n  a:\n    model: yolov8\n"


def write(folder, text, name="recipe.yaml"):
    (folder / name).write_text(text, encoding="utf-8")
    return folder / name


def test_a_recipe_extends_another_key_by_key(tmp_path):
    write(
        tmp_path,
        "members:\n  a: {model: yolov8, train: {epochs: 3, seed: 7}}\n  b: {model: s2anet}\n",
        "base.yaml",
    )
    (tmp_path / "sub").mkdir()
    text = "extends: ../base.yaml\nmembers:\n  a: {model: {size: s}, train: {epochs: 5}}\n  b: null\n"
    config = load_config(write(tmp_path / "sub", text))
    assert list(config.members) == ["a"]
    member = config.members["a"]
    assert (member.model.name, member.model.size, member.train.epochs, member.train.seed) == (
        "yolov8",
        "s",
        5,
        7,
    )


def test_overrides_are_typed_as_people_write_them(tmp_path):
    overrides = ["members.a.train.lr=1e-4", "data.ignore=[Bird, 7]", "members.a.train.augment.crop=256"]
    config = load_config(write(tmp_path, MINIMAL), overrides)
    assert config.members["a"].train.lr == 0.0001
    assert config.data.ignore == ["Bird", "7"]
    assert config.members["a"].train.augment.crop == 256


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gbk"])
def test_recipes_saved_on_windows(tmp_path, encoding):
    text = MINIMAL + "data:\n  rename: {绝缘子: insulator}\n"
    (tmp_path / "r.yaml").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert load_config(tmp_path / "r.yaml").data.rename == {"绝缘子": "insulator"}


@pytest.mark.parametrize(
    ("text", "overrides", "message"),
    [
        (MINIMAL, ["members.a.train.epoch=3"], "members.a.train.epoch: unknown key"),
        (MINIMAL, ["train.epochs=3"], "write members.NAME.train"),
        (MINIMAL, ["members.a.train.epoch="], "has no value"),
        (MINIMAL + "ensamble: {}\n", [], "ensamble: unknown key"),
        (MINIMAL, ["members.a.train.epochs=0"], "greater than 0"),
        (MINIMAL, ["members.a.train.lr=.nan"], "finite"),
        (MINIMAL, ["members.a.resources.workers=3"], "multiple of resources.workers"),
        (MINIMAL, ["members.a.train.schedule=step"], "decay_epochs"),
        (MINIMAL, ["epochs"], "KEY=VALUE"),
        (MINIMAL + "  a:\n    model: s2anet\n", [], "a is set twice"),
        (MINIMAL + "  ../up:\n    model: s2anet\n", [], "letters"),
        (MINIMAL + "  v1.2:\n    model: s2anet\n", [], "letters"),
        (MINIMAL + "  ensemble:\n    model: s2anet\n", [], "kept for the fused result"),
        (MINIMAL + "extends: recipe.yaml\n", [], "extends itself"),
        (MINIMAL + "extends: gone.yaml\n", [], "gone.yaml"),
        (
            "a0: &a0 [x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(60)),
            [],
            "aliases",
        ),
        ("members: " + "[" * 5000, [], "nested too deeply"),
        ("members: !!python/object/apply:os.getcwd []", [], "correct the YAML"),
        ("members:\n\ta: 1\n", [], "line 2"),
        ("", [], "not a recipe"),
    ],
)
def test_mistakes_are_named(tmp_path, text, overrides, message):
    with pytest.raises(UserError, match=message):
        load_config(write(tmp_path, text), overrides)


def test_a_users_file_hides_a_shipped_recipe_but_a_folder_does_not(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "ldenet").mkdir()
    assert list(load_config("ldenet").members) == ["ldenet"]
    write(tmp_path, MINIMAL, "ldenet.yaml")
    assert list(load_config("ldenet").members) == ["a"]
    assert list(load_config(write(tmp_path, "extends: ldenet\n")).members) == ["a"]
    assert list(load_config("ablation-ldenet").members) == ["ldenet"]  # shipped ones extend each other


@pytest.mark.parametrize("file", ["mine.yaml", "ldenet.yaml"])
def test_a_recipe_extends_a_shipped_one_by_name(tmp_path, file):
    assert list(load_config(write(tmp_path, "extends: ldenet\n" + MINIMAL, file)).members) == ["ldenet", "a"]


@pytest.mark.parametrize("name", ["smoke", "elsewhere/smoke-cpu.yaml", ".", "", "x" * 300], ids=len)
def test_an_unknown_recipe_lists_the_shipped_ones(name):
    with pytest.raises(UserError, match=r"no such recipe.*smoke-cpu"):
        load_config(name)


@pytest.mark.parametrize("path", shipped_recipes().values(), ids=lambda p: p.name)
def test_shipped_recipes_name_real_models(path):
    from raydet.detectors.models import find_model

    for member in load_config(path).members.values():
        assert find_model(member.model).architecture(classes=2, oriented=False).network


def test_a_sweeps_nulls_and_small_numbers_are_kept(tmp_path):
    members = "members: {a: {model: yolov8}}\n"
    (tmp_path / "rows.yaml").write_text(
        members + "tune:\n  rows:\n    untiled: {data.tile: null}\n    plain:\n"
    )
    rows = load_config(tmp_path / "rows.yaml", ["tune.rows.small.data.tile=96"]).tune.rows
    assert rows == {"untiled": {"data.tile": None}, "plain": {}, "small": {"data.tile": 96}}
    (tmp_path / "space.yaml").write_text(members + "tune: {space: {members.a.train.lr: [1e-3, null]}}")
    assert load_config(tmp_path / "space.yaml").tune.space == {"members.a.train.lr": [0.001, None]}


def test_one_override_sets_a_key_of_every_member():
    config = load_config("smoke-cpu", ["members.*.train.epochs=3", "members.ldenet.train.epochs=5"])
    assert [member.train.epochs for member in config.members.values()] == [3, 3, 5]
    assert [member.train.lr for member in config.members.values()] == [0.0004, 0.0007, 0.002]
