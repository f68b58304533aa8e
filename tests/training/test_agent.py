import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from agent import Agent
from rms import VARIANCE_FLOOR, RunningMeanStd
from rover import rules, weights
from rover.training.fast_gru import FastGRU
from rover.trials.simulator import Spec


def test_tensors_have_the_contests_names_and_shapes():
    shapes = {name: tuple(tensor.shape) for name, tensor in Agent(148, 19).state_dict().items()}
    assert shapes == {
        "encoder.0.weight": (128, 170),
        "encoder.0.bias": (128,),
        "gru.weight_ih": (384, 128),
        "gru.weight_hh": (384, 128),
        "gru.bias_ih": (384,),
        "gru.bias_hh": (384,),
        "actor.weight": (19, 128),
        "actor.bias": (19,),
        "critic.weight": (1, 128),
        "critic.bias": (1,),
    }
    assert rules.tensor_shapes(148, 19) == shapes | {"rms.mean": (148,), "rms.var": (148,)}


def test_inputs_are_laid_out_in_the_rules_order():
    parts = ([[0.5, -2.0]], [2], [10.0], [True], [0.25])
    inputs = Agent(2, 3).encoder_input(*map(torch.tensor, parts))
    assert inputs[0].tolist() == pytest.approx([0.5, -2, 0, 0, 1, np.tanh(1), 1, 0.25])


@pytest.mark.parametrize(("trial_start", "remembers"), [(0.0, True), (1.0, False)])
def test_memory_survives_a_respawn_but_not_a_trials_start(trial_start, remembers):
    torch.manual_seed(0)
    agent, zero, one = Agent(4, 3), torch.zeros(2), torch.ones(2)
    *_, memory = agent.step(torch.randn(2, 4), zero, zero, one, zero, one, agent.initial(2))
    logits, value, _ = agent.step(
        torch.ones(2, 4), zero, zero, one, zero, trial_start * one, memory
    )
    assert (logits.shape, value.shape) == ((2, 3), (2,))
    assert torch.allclose(logits[0], logits[1]) != remembers


def test_the_reference_policy_gives_the_recorded_logits(reference):
    policy = weights.load(reference / "policy.safetensors", Spec())
    trial, memory = dict(np.load(reference / "trial.npz")), policy.agent.initial(1)
    inputs = [policy.rms.normalize(trial["obs"])]
    inputs += [trial[name] for name in ("prev_action", "prev_reward", "prev_done", "elapsed")]
    for index, expected in enumerate(trial["logits"]):
        now = [torch.as_tensor(array[index : index + 1]) for array in inputs]
        logits, _, memory = policy.agent.step(*now, torch.tensor([index == 0]), memory)
        np.testing.assert_allclose(logits[0].detach(), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 2e-2)])
@pytest.mark.parametrize("steps", [1, 7])
def test_the_fast_gru_matches_autograd_over_grucell(dtype, tolerance, steps):
    torch.manual_seed(0)
    agent = Agent(10, 5)
    gru, trunk = (
        FastGRU(agent, steps, 6, dtype),
        [*agent.encoder.parameters(), *agent.gru.parameters()],
    )
    agent.gru.weight_hh.data *= 1.5  # it must follow the parameters as they change
    inputs, first, weight = (
        torch.randn(steps, 6, 18),
        torch.randn(6, 128),
        torch.randn(steps, 6, 128),
    )
    memories = [first]
    for step in inputs:
        memories.append(agent.gru(agent.encoder(step), memories[-1]))
    results = []
    for memory in (torch.stack(memories[1:]), gru(inputs, first)):
        results.append((memory, *torch.autograd.grad((memory * weight).sum(), trunk)))
    for slow, fast in zip(*results, strict=True):
        assert (fast - slow).norm() < tolerance * slow.norm()


@given(st.lists(st.integers(2, 40), min_size=1, max_size=6), st.floats(-9e5, 9e5))
def test_statistics_match_float64_numpy_at_any_offset(sizes, offset):
    random, normaliser = np.random.default_rng(0), RunningMeanStd(2)
    batches = [(offset + [0, 3] * random.normal(size=(size, 2))).astype("f4") for size in sizes]
    for batch in batches:
        normaliser.update(batch)
    everything = np.concatenate(batches).astype(np.float64)
    np.testing.assert_allclose(normaliser.mean, everything.mean(0), rtol=1e-12, atol=1e-12)
    expected = np.maximum(everything.var(0), VARIANCE_FLOOR)
    np.testing.assert_allclose(normaliser.var, expected, rtol=1e-6, atol=VARIANCE_FLOOR)
    assert float(np.float32(normaliser.var[0])) >= 1e-8
    assert normaliser.normalize(batches[0])[0, 0] == 0


def test_normalised_sensors_are_clipped_to_ten():
    assert RunningMeanStd(3).normalize([[-50, 2, 50]])[0].tolist() == pytest.approx([-10, 2, 10])


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e9, -3e38])
@pytest.mark.parametrize("when", ["at first", "once", "always"])
def test_no_sensor_value_breaks_the_rules_or_blinds_the_normaliser(value, when):
    random, rms = np.random.default_rng(0), RunningMeanStd(2)
    for index in range(100):
        batch = random.normal(5, 0.1, (256, 2))
        if when == "always":
            batch[:, 0] = value
        elif index == (0 if when == "at first" else 50):
            batch[0, 0] = value
        rms.update(batch)
    assert np.abs([rms.mean, rms.var]).max() <= rules.MAX_MAGNITUDE
    seen = rms.normalize([[value, 5.1], [5.1, 5.1], [4.9, 4.9]])
    assert seen.isfinite().all()
    assert seen[:, 1].tolist() == pytest.approx([1, 1, -1], abs=0.05)
    if when != "always":
        assert seen[1, 0] - seen[2, 0] > 0.3  # 2 without the spike, and 1e-7 if it were believed


def test_a_sensor_too_wide_for_the_rules_is_limited_and_still_seen():
    rms = RunningMeanStd(1)
    for _ in range(20):
        rms.update(np.linspace(0, 1e5, 50)[:, None])
    assert rms.var[0] == rules.MAX_MAGNITUDE
    assert rms.normalize(rms.mean + 2000)[0] == pytest.approx(2)
