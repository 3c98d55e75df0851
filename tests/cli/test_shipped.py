import pytest
from typer.testing import CliRunner

from raydet.cli import app
from raydet.config import load_config, shipped_recipes
from raydet.errors import UserError


def output(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout


def test_every_recipe_is_listed_with_what_it_is_for():
    listed = dict(line.split(maxsplit=1) for line in output("recipes").splitlines())
    assert listed.keys() == shipped_recipes().keys()
    assert all(title.endswith(".") for title in listed.values())


@pytest.mark.parametrize("name", shipped_recipes())
def test_a_copy_of_a_recipe_works_anywhere(name, tmp_path):
    (tmp_path / "mine.yaml").write_text(output("recipes", name), encoding="utf-8")
    assert load_config(tmp_path / "mine.yaml") == load_config(name)


def test_the_manual_is_printed():
    assert "tuning" in output("docs").split()
    assert output("docs", "tuning").startswith("# Tuning")
    with pytest.raises(UserError, match=r"no such page\. Choose from .*tuning"):
        output("docs", "tunning")


@pytest.mark.parametrize("command", ["run", "train", "tune"])
def test_commands_take_a_recipes_name(command, tmp_path):
    with pytest.raises(UserError, match="Check --data"):  # which is looked at after the recipe
        output(command, "smoke-cpu", "--data", str(tmp_path / "none"), "--out", str(tmp_path))
