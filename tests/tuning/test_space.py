import optuna
import pytest
from optuna.trial import TrialState

from raydet.config import TuneConfig
from raydet.errors import UserError
from raydet.tuning import results
from raydet.tuning.space import Grid, Search
from raydet.tuning.study import OptunaStudy


@pytest.fixture
def open_study(tmp_path):
    return lambda space: OptunaStudy(f"sqlite:///{tmp_path}/study.db", "study", space, lambda ended: None)


def drain(study, score=lambda settings: 0.5):
    tried = []
    while trial := study.begin():
        tried.append(trial.user_attrs["settings"])
        study.complete(trial, score(tried[-1]))
    return tried


def test_the_recipe_comes_first_and_a_small_space_is_tried_once(open_study):
    config = TuneConfig(space={"a": {"low": 1, "high": 4}, "b": [[8, 11], None]}, trials=50)
    first, *rest = drain(open_study(Search(config, {"a": 3, "b": None})))
    assert first == {}
    everything = [{"a": a, "b": b} for a in (1, 2, 3, 4) for b in ([8, 11], None)]
    assert sorted(map(str, [{"a": 3, "b": None}, *rest])) == sorted(map(str, everything))


def test_the_recipe_comes_first_even_from_outside_the_space(open_study):
    config = TuneConfig(space={"lr": {"low": "1e-4", "high": "1e-2", "log": True}}, trials=4)
    first, *rest = drain(open_study(Search(config, {"lr": 0.5})))
    assert first == {}
    assert [1e-4 <= settings["lr"] <= 1e-2 for settings in rest] == [True] * 3


def test_the_search_closes_in_and_finds_what_matters(open_study):
    unit = {"low": 0.0, "high": 1.0}
    study = open_study(
        Search(TuneConfig(space={"idle": unit, "x": unit}, trials=50), {"idle": 0.5, "x": 0.0})
    )
    tried = drain(study, lambda settings: 1 - abs(settings.get("x", 0) - 0.7))
    assert sum(abs(settings["x"] - 0.7) < 0.15 for settings in tried[-30:]) >= 16  # by chance, 9
    shares = results.importances(study.ended())
    assert shares["x"] > shares["idle"]


def test_a_killed_sweep_loses_and_doubles_no_trial_and_can_be_extended(open_study):
    def search(trials):
        return Search(TuneConfig(space={"x": {"low": 0.0, "high": 1.0}}, trials=trials), {"x": 0.5})

    before = open_study(search(4))
    done, stopped, running = before.begin(), before.begin(), before.begin()
    before.complete(done, 0.4)
    before.passed(stopped, 25, 0.1)
    before.prune(stopped)

    assert drain(open_study(search(4)))[0] == running.params
    assert not open_study(search(4)).has_work()
    after = open_study(search(6))
    assert len(drain(after)) == 2
    trials = optuna.load_study(study_name="study", storage=after.storage).trials
    assert [trial.state for trial in trials] == [
        TrialState.COMPLETE,
        TrialState.PRUNED,
        *[TrialState.COMPLETE] * 4,
    ]
    assert len({trial.params["x"] for trial in trials}) == 6


def test_an_ablation_gives_each_rows_mean_and_spread(open_study, tmp_path):
    def grid(seeds):
        return Grid(TuneConfig(rows={"=plain": {}, "more": {"gain": 0.25}}, seeds=seeds), "seed", 0)

    for seeds in (1, 3):
        study = open_study(grid(seeds))
        drain(study, lambda settings: settings.get("gain", 0) + settings["seed"] / 4)
    rows = results.ablation(grid(3), [results.Outcome.of(trial, {}) for trial in study.ended()])
    results.write_ablation(tmp_path / "table.csv", rows)
    assert (tmp_path / "table.csv").read_text().splitlines()[1:] == ["'=plain,3,0.25,0.25", "more,3,0.5,0.25"]


@pytest.mark.parametrize(
    "url", ["no such url", "nodriver://me:secret@127.0.0.1/db", "sqlite:////no/such/dir/a.db"]
)
def test_a_bad_storage_is_named_without_its_password(url):
    with pytest.raises(UserError, match=r"tune\.storage") as caught:
        OptunaStudy(url, "study", None, None)
    assert "secret" not in str(caught.value)
