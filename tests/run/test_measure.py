import pytest

from rover.run import measure
from rover.sim import custom


def test_a_metre_on_new_biomes_is_worth_two_on_known_ones():
    scores = {"train": [30, 0], "screen": [0, 30]}
    assert measure.overall(measure.shares({}), scores) == pytest.approx([10, 20])


def test_a_pool_weighs_its_share_and_pools_that_exceed_the_whole_are_scaled():
    assert measure.shares({"tar": 0.4, "idle": 0}) == pytest.approx(
        {"train": 0.2, "screen": 0.4, "tar": 0.4}
    )
    joint = measure.joint_mix({"tar": 0.9, "ice": 0.1}, {"ice": 0.6})
    assert measure.shares(joint) == pytest.approx({"train": 0, "screen": 0, "tar": 0.6, "ice": 0.4})


def test_a_runs_pools_are_read_beside_its_policy(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(custom, "POOLS", {"tar": []})
    assert measure.mix_of(tmp_path) == {}
    (tmp_path / "recipe.toml").write_text("mix = {tar = 0.2, gone = 0.1, novel-open = 0.3}")
    assert measure.mix_of(tmp_path / "policy.safetensors") == {"tar": 0.2, "novel-open": 0.3}
    assert "'gone'" in caplog.text
    assert "mean nothing" in caplog.text
    (tmp_path / "recipe.toml").write_text("mix = 3")
    assert measure.mix_of(tmp_path) == {}
    assert "cannot be read" in caplog.text
