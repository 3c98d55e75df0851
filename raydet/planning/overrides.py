"""A user's KEY=VALUE changes to a recipe that is still being planned."""

from collections.abc import Collection, Sequence
from functools import reduce

from raydet.config import Config, changed, checked, overridden
from raydet.errors import UserError
from raydet.planning.portfolio import Tree

SOURCE = "the planned recipe"
EVERY_MEMBER = "every-member"  # in `before_planning`, it has the weights that `members.*` is given


def before_planning(overrides: Sequence[str]) -> Config:
    """Whatever the overrides say of any recipe: how to read the data, the time, and the starting weights."""
    names = {EVERY_MEMBER, *filter(None, map(member_named, overrides))} - {"*"}
    kept = [one for one in overrides if not one.startswith(("tune", "serve"))]
    tree = overridden({"members": {name: {} for name in names}}, kept)
    members = tree.get("members", {})
    for name, member in members.items():
        if isinstance(member, dict):  # its other settings can only be checked with the plan's
            members[name] = {"model": "yolov8", "weights": member.get("weights", "pretrained")}
    return checked(tree, SOURCE)


def while_planning(recipe: Tree, overrides: Sequence[str], offered: Collection[str]) -> Config:
    """Without the overrides of parts that the recipe may yet gain: a search, or an `offered` member."""
    absent = set(offered) - recipe["members"].keys()
    later = ("serve",) if "tune" in recipe else ("serve", "tune")
    return with_overrides(
        recipe, [one for one in overrides if member_named(one) not in absent and not one.startswith(later)]
    )


def with_overrides(recipe: Tree, overrides: Sequence[str]) -> Config:
    """A search leaves alone whatever an override sets."""
    tree = overridden(recipe, overrides)
    for name, member in tree.get("members", {}).items():
        is_whole = isinstance(member, dict) and {"model", "weights"} & member.keys()
        if name not in recipe["members"] and not is_whole:
            raise UserError(
                f"members.{name}: the plan has no such member. Name one of {', '.join(recipe['members'])}, "
                "or * for all. To add a member, give its model."
            )
    if "tune" in recipe and "tune" in tree:
        fixed = [key for key in recipe["tune"]["space"] if _value(tree, key) != _value(recipe, key)]
        tree = changed(tree, {f"tune.space.{key}": None for key in fixed})
        if not tree["tune"]["space"]:
            del tree["tune"]
    return checked(tree, SOURCE)


def member_named(override: str) -> str | None:
    section, *rest = override.partition("=")[0].strip().split(".")
    return rest[0] if section == "members" and rest else None


def _value(tree: Tree, key: str) -> object:
    return reduce(lambda node, part: node.get(part, {}), key.split("."), tree)
