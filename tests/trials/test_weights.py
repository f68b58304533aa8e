import json
from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch
from helpers import EVALUATE, lively_policy, run

import evaluate
from rover import policy_format, weights
from rover.sim import custom
from rover.sim.biome import Effect
from rover.sim.biomes.known import FIRM
from rover.sim.biomes.splits import pool_of
from rover.system.errors import RoverError
from rover.trials.statistics import Comparison

# Written from the rules alone, with none of our code.
SCORER = """
import json, sys, numpy as np, safetensors.numpy
w, obs = safetensors.numpy.load_file(sys.argv[1]), np.array(json.loads(sys.argv[2]), "f4")
sensors = np.clip((obs - w["rms.mean"]) / np.sqrt(w["rms.var"] + 1e-8), -10, 10)
inputs = np.concatenate((sensors, np.eye(19)[0], [0, 1, 0]))
encoded = np.tanh(w["encoder.0.weight"] @ inputs + w["encoder.0.bias"])
a, b = np.split(w["gru.weight_ih"] @ encoded + w["gru.bias_ih"], 3), np.split(w["gru.bias_hh"], 3)
reset, update = (1 / (1 + np.exp(-a[gate] - b[gate])) for gate in (0, 1))
memory = (1 - update) * np.tanh(a[2] + reset * b[2])
print(json.dumps((w["actor.weight"] @ memory + w["actor.bias"]).tolist()))
"""


def export(policy, path):
    weights.export(path, policy)


def test_a_fresh_process_computes_the_same_logits_from_the_file_alone(policy_file):
    policy, random = lively_policy(), np.random.default_rng(0)
    policy.rms.update(random.normal(50, 3, (20, 148)))
    export(policy, policy_file)
    obs, zero, one = random.normal(50, 3, (1, 148)), torch.zeros(1), torch.ones(1)
    sensors = policy.rms.normalize(obs)
    logits, *_ = policy.agent.step(sensors, zero, zero, one, zero, one, policy.agent.initial(1))
    printed = run("-c", SCORER, policy_file, json.dumps(obs[0].tolist())).stdout
    assert json.loads(printed) == pytest.approx(logits[0].tolist(), abs=1e-4)


def test_transposed_views_of_one_buffer_survive_export(policy_file):
    policy, buffer = lively_policy(), torch.randn(2, 128, 384)
    policy.agent.gru.weight_ih.data, policy.agent.gru.weight_hh.data = buffer[0].T, buffer[1].T
    export(policy, policy_file)
    stored = safetensors.numpy.load_file(policy_file)
    np.testing.assert_array_equal(stored["gru.weight_ih"], buffer[0].T)
    np.testing.assert_array_equal(stored["gru.weight_hh"], buffer[1].T)


@pytest.mark.parametrize(
    ("change", "rule"),
    [
        ({"critic.bias": None}, r"missing \['critic.bias'\]"),
        ({"extra": torch.zeros(1)}, r"unexpected \['extra'\]"),
        ({"critic.bias": torch.zeros(1).double()}, "must be float32, but critic.bias is F64"),
        ({"critic.bias": torch.zeros(1).bfloat16()}, "must be float32, but critic.bias is BF16"),
        ({"rms.mean": torch.zeros(160)}, r"rms.mean must have the shape \[148\], but has \[160\]"),
        ({"critic.bias": torch.tensor([torch.nan])}, "must be finite"),
        ({"critic.bias": torch.tensor([-2e6])}, "1,000,000"),
        ({"rms.var": torch.full((148,), 1e-8)}, "at least 1e-8"),
        ({"extra": torch.zeros(2**20)}, "at most 4 MiB"),
    ],
)
def test_loading_names_the_rule_that_a_file_breaks(policy_file, change, rule):
    tensors = safetensors.torch.load(policy_file.read_bytes()) | change
    safetensors.torch.save_file({k: v for k, v in tensors.items() if v is not None}, policy_file)
    with pytest.raises(RoverError, match=rule):
        policy_format.read(policy_file, 148, 19)


def test_pickled_empty_and_truncated_files_are_refused(policy_file):
    whole = policy_file.read_bytes()
    torch.save({}, policy_file)
    for content in (policy_file.read_bytes(), b"", whole[:-1]):
        policy_file.write_bytes(content)
        with pytest.raises(RoverError, match="must be safetensors"):
            policy_format.read(policy_file, 148, 19)


def test_an_invalid_policy_leaves_the_previous_file(policy_file):
    before, broken = policy_file.read_bytes(), lively_policy()
    broken.agent.critic.bias.data[0] = torch.nan
    with pytest.raises(RoverError, match="finite"):
        export(broken, policy_file)
    assert policy_file.read_bytes() == before
    assert list(policy_file.parent.iterdir()) == [policy_file]


def test_a_file_is_judged_by_the_rules_and_not_by_the_users_network(policy_file):
    before, policy = policy_file.read_bytes(), lively_policy()
    policy.agent.extra = torch.nn.Linear(128, 1)
    export(policy, policy_file)
    assert policy_file.read_bytes() == before
    policy.agent.gru = torch.nn.GRUCell(128, 64)
    with pytest.raises(RoverError, match=r"gru.weight_ih is \(192, 128\), not \(384, 128\)"):
        export(policy, policy_file)


@pytest.mark.parametrize("room", [2.5, 1.5], ids=["for two policies", "for one"])
def test_on_a_full_disk_the_policy_takes_the_room_it_needs(policy_file, limit_disk, room):
    checkpoint, newer = policy_file.with_name("checkpoint"), lively_policy(1)
    checkpoint.write_bytes(bytes(400_000))
    limit_disk(policy_file.parent, room * policy_file.stat().st_size)
    weights.export(policy_file, newer, expendable=[checkpoint])
    np.testing.assert_equal(policy_format.read(policy_file, 148, 19), newer.arrays())
    assert list(policy_file.parent.iterdir()) == [policy_file]


def test_evaluate_prints_the_leaderboards_numbers_as_json(policy_file):
    result = json.loads(run(EVALUATE, policy_file, "--trials", 5, "--json").stdout)
    assert (result["trials"], result["simulator"], len(result["scores"])) == (5, "embedded", 5)
    assert (result["mean"], result["std"]) == pytest.approx(
        (np.mean(result["scores"]), np.std(result["scores"]))
    )


def test_the_users_settings_for_numba_and_torch_do_not_change_a_score(policy_file):
    script = "import evaluate, torch; torch.set_default_dtype(torch.float64); evaluate.main()"
    odd = run("-c", script, policy_file, "--trials", 2, "--json", env={"NUMBA_DISABLE_JIT": "1"})
    usual = evaluate.evaluate(evaluate.Options(policy_file, trials=2))
    assert json.loads(odd.stdout)["scores"] == usual["scores"]


def test_evaluate_gives_one_line_and_fails_for_a_missing_file(tmp_path):
    finished = run(EVALUATE, tmp_path / "absent", check=False)
    assert (finished.returncode, finished.stdout, finished.stderr.count("\n")) == (1, "", 1)
    assert "absent: no such file" in finished.stderr


def test_two_files_are_compared_world_by_world(policy_file, tmp_path):
    export(lively_policy(1), tmp_path / "other")
    result = evaluate.evaluate(evaluate.Options(policy_file, tmp_path / "other", trials=6))
    differences = np.subtract(result["other"]["scores"], result["scores"])
    assert result["difference"]["mean"] == pytest.approx(differences.mean())
    assert result["difference"]["standard_error"] == pytest.approx(differences.std(ddof=1) / 6**0.5)
    assert differences.any()
    assert "95% interval" in evaluate.describe(result)


def test_paired_play_sets_the_rules_against_cut_holds(policy_file):
    result = evaluate.evaluate(evaluate.Options(policy_file, trials=6, paired=True, cut_holds=True))
    assert result["scores"] == evaluate.evaluate(evaluate.Options(policy_file, trials=6))["scores"]
    assert result["scores"] != result["other"]["scores"]


def test_an_interval_is_never_wider_than_a_score_can_be():
    assert evaluate.compare({"scores": [0, 300], "mean": 150}, {"scores": [400, 0]})[
        "interval"
    ] == (-150, 650)
    assert Comparison.of([[0, 10], [300, 290]], [[9, 0], [250, 240]]).interval == (-150, 650)


def test_a_run_is_scored_on_known_and_new_biomes_and_on_its_pools(policy_file, monkeypatch):
    monkeypatch.setitem(custom.POOLS, "mine", [replace(FIRM, on_body=(Effect(stall=1),))])
    policy_file.with_name("recipe.toml").write_text("[mix]\nmine = 0.4\n")
    result = evaluate.evaluate(evaluate.Options(policy_file.parent, trials=8))
    alone = evaluate.evaluate(evaluate.Options(policy_file, trials=8, split="train"))
    pool_of.cache_clear()
    known, new, mine = (result["splits"][name] for name in ("train", "screen", "mine"))
    assert result["scores"] == known["scores"] == alone["overall"]["scores"]
    expected = 0.2 * known["mean"] + 0.4 * new["mean"] + 0.4 * mine["mean"]
    assert result["overall"]["mean"] == pytest.approx(expected)
    assert mine["zones_crossed"] == 0 < known["zones_crossed"] < 1
    assert "0% of zones crossed" in evaluate.describe(result)


def test_one_trial_has_no_standard_error(policy_file):
    result = evaluate.evaluate(evaluate.Options(policy_file, policy_file, trials=1))
    assert result["standard_error"] is result["difference"]["interval"] is None
    assert "+0.0 m" in evaluate.describe(result)
