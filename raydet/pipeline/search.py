"""The sweep that a run begins with, if its recipe says `tune.first`."""

import logging
from pathlib import Path

from raydet.config import Config, changed, checked
from raydet.errors import NoTrialError
from raydet.files import write_text
from raydet.planning.inputs import digest
from raydet.planning.plan import Plan, make_plan
from raydet.safe_yaml import as_yaml, read_yaml
from raydet.storage import Store
from raydet.training.checkpoints import remove_all_checkpoints

log = logging.getLogger(__name__)


def is_due(plan: Plan) -> bool:
    if not (plan.config.tune and plan.config.tune.first):
        return False
    plan.store.pull(_chosen(plan))
    return not _chosen(plan).exists()


def search(plan: Plan, recipe: Config, seconds: float | None, device: str) -> None:
    """Run the sweep, and record the settings that it chose. Ray must be connected if it is a cluster's."""
    from raydet.tuning.tune import tune

    folder = plan.store.locate(_chosen(plan).with_suffix(""))
    log.info("Searching for settings, in %s", folder)
    try:
        best = tune(
            recipe.model_copy(update={"time": seconds and f"{seconds:.0f}s"}),
            plan.inputs,
            folder,
            device=device,
        ).best
    except NoTrialError as error:
        log.warning("%s The recipe's own settings stay.", error)
        best = {}
    with Store.at(folder) as store:
        remove_all_checkpoints(store)  # of trials that time stopped: none will go on
    write_text(_chosen(plan), as_yaml(best))
    plan.store.push()


def searched(plan: Plan, recipe: Config) -> Plan:
    """The plan of `recipe` with the settings that its sweep chose, if that has run."""
    if not (recipe.tune and recipe.tune.first) or is_due(plan):
        return plan
    tree = changed(
        recipe.model_dump(mode="json", exclude_unset=True, exclude={"tune"}), read_yaml(_chosen(plan))
    )
    return make_plan(checked(tree, "the recipe"), plan.inputs, plan.store)


def _chosen(plan: Plan) -> Path:
    """Beside the sweep's folder. Both are named by what is searched, so a change starts another."""
    tune = plan.config.tune
    assert tune
    keys = [*tune.space, *(key for row in tune.rows.values() for key in row)]
    named = {tune.member, *(key.split(".")[1] for key in keys)} & plan.jobs.keys() or plan.jobs.keys()
    members = {name: plan.jobs[name].folder.fingerprint for name in named if name}
    return plan.store.path / "search" / f"{digest([members, tune.model_dump(exclude={'concurrent'})])}.yaml"
