import os

from raydet.cluster.start import sealed


def test_a_private_ray_restores_its_own_variables_and_no_others(monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", "the user's")
    monkeypatch.setenv("MINE", "before")
    monkeypatch.delenv("RAY_AUTH_MODE", raising=False)
    with sealed():
        assert os.environ["RAY_AUTH_TOKEN"] != "the user's"
        os.environ["MINE"] = "after"
    assert [os.environ.get(name) for name in ("RAY_AUTH_TOKEN", "RAY_AUTH_MODE", "MINE")] == [
        "the user's",
        None,
        "after",
    ]
