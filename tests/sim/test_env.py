import copy
import pickle
import re
import shutil
import warnings

import gymnasium
import matplotlib
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence
from gymnasium.wrappers.vector import RecordEpisodeStatistics
from helpers import EMBEDDED, ROOT, lively_policy, run

from rover import rules
from rover.sim.env import ACTIONS, load_policy
from rover.trials.scoring import PolicyDriver, play

ENV = "rover.sim.env:MarsRover-v0"
COPIES = {"deepcopy": copy.deepcopy, "pickle": lambda env: pickle.loads(pickle.dumps(env))}


def drive(env, steps):
    """What each step of gas returned."""
    gas = np.ones(env.action_space.shape, int)[()]
    return [env.step(gas) for _ in range(steps)]


def assert_alike(ours, theirs):
    """Equal, but for a reward's last bits: NumPy sums a single column in another order."""
    *arrays, info = ours
    *their_arrays, their_info = theirs
    for one, other in zip(arrays, their_arrays, strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-6, atol=1e-6)
    assert info.keys() == their_info.keys()
    for name in (name for name in info if not name.startswith("_")):
        mask = their_info[f"_{name}"]
        np.testing.assert_array_equal(info[f"_{name}"], mask)
        np.testing.assert_array_equal(info[name][mask], their_info[name][mask])


def test_the_env_passes_gymnasiums_checker_without_a_warning():
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        check_env(gymnasium.make(ENV, render_mode="rgb_array").unwrapped)


@pytest.mark.parametrize("split", ["train", "unseen"])
def test_random_driving_keeps_every_sensor_finite_and_in_its_space(split):
    env, random = gymnasium.make_vec(ENV, 64, split=split), np.random.default_rng(0)
    env.reset(seed=0)
    for _ in range(900):
        actions = np.where(random.random(64) < 0.1, random.integers(19, size=64), 1)
        obs, _, _, truncated, info = env.step(actions)
        assert obs in env.observation_space
    assert truncated.all()
    assert info["score"].mean() > 20
    assert not env.step(actions)[4]["elapsed"].any()  # restarted


def test_the_single_and_vector_envs_play_a_world_alike():
    single, vector = gymnasium.make(ENV), gymnasium.make_vec(ENV, 2)
    single.reset(options={"world": 7})
    vector.reset(options={"world": [3, 7]})
    (one, reward, *_), (both, rewards, *_) = drive(single, 50)[-1], drive(vector, 50)[-1]
    np.testing.assert_array_equal(one, both[1])
    assert reward == rewards[1] != rewards[0]


@pytest.mark.parametrize(("seed", "limit"), [(5, 30), ([9, 2, 4], None)])
def test_slots_that_end_at_different_times_play_as_in_gymnasiums_own_vector_env(seed, limit):
    ours, theirs = (
        gymnasium.make_vec(ENV, 3, mode, max_episode_steps=limit)
        for mode in ("vector_entry_point", "sync")
    )
    assert_alike(ours.reset(seed=seed), theirs.reset(seed=seed))
    resets = {10: ([True, False, False], None), 21: ([False, True, True], [1, None, 3])}
    random, ends = np.random.default_rng(0), []
    for step in range(100 if limit else 930):
        if step in resets:
            mask, seeds = resets[step]
            assert_alike(
                *(
                    e.reset(seed=seeds, options={"reset_mask": np.array(mask)})
                    for e in (ours, theirs)
                )
            )
        actions = random.choice([1, 1, 1, 10, 0], 3)
        assert_alike(result := ours.step(actions), theirs.step(actions))
        ends += [(step, slot) for slot in np.flatnonzero(result[3])]
    length = limit or 900
    assert ends[:3] == [(9 + length, 0), (20 + length, 1), (20 + length, 2)]


def test_a_slot_that_is_reset_as_it_ends_is_not_reset_again():
    env = gymnasium.make_vec(ENV, 2, max_episode_steps=3)
    env.reset(seed=0)
    drive(env, 3)
    env.reset(options={"reset_mask": np.array([True, False])})
    assert (drive(env, 1)[0][4]["elapsed"] > 0).tolist() == [True, False]


def test_gymnasiums_wrappers_see_the_reset_mask():
    env = RecordEpisodeStatistics(gymnasium.make_vec(ENV, 2, max_episode_steps=5))
    env.reset(seed=0)
    drive(env, 2)
    env.reset(options={"reset_mask": np.array([True, False])})
    assert drive(env, 3)[-1][4]["episode"]["l"].tolist() == [0, 5]


@pytest.mark.parametrize(("limit", "length"), [(7, 7), (None, 900), (-1, 900), (5000, 900)])
@pytest.mark.parametrize("make", [gymnasium.make, gymnasium.make_vec])
def test_an_episode_ends_at_the_step_limit_or_with_the_trial(make, limit, length):
    env = make(ENV, max_episode_steps=limit)
    env.reset(seed=0)
    assert [bool(step[3]) for step in drive(env, length)] == [False] * (length - 1) + [True]


@pytest.mark.parametrize("how", COPIES)
@pytest.mark.parametrize("make", [gymnasium.make, gymnasium.make_vec])
def test_a_copy_made_mid_trial_plays_and_draws_as_the_original_does(make, how):
    env = make(ENV, render_mode="rgb_array", split="unseen")
    env.reset(seed=1)
    env.render()
    drive(env, 40)
    twin = COPIES[how](env)
    first, second = ([*drive(e, 200), e.render(), e.reset(), *drive(e, 20)] for e in (env, twin))
    assert data_equivalence(first, second, exact=True)


def test_frames_follow_each_slot_and_each_new_world():
    batch = gymnasium.make_vec(ENV, 2, render_mode="rgb_array")
    single = gymnasium.make(ENV, render_mode="rgb_array")
    batch.reset(options={"world": [3, 7]})
    drive(batch, 30)
    frames = batch.render()
    assert (frames[0] != frames[1]).any()
    for world, frame in zip((3, 7), frames, strict=True):
        single.reset(options={"world": world})
        start = single.render()
        drive(single, 30)
        np.testing.assert_array_equal(single.render(), frame)
        assert (start != frame).any()
    assert (frame.shape, frame.dtype) == ((324, 720, 3), np.uint8)
    assert batch.metadata["render_fps"] == single.metadata["render_fps"] == 7.5


def test_the_list_mode_collects_frames_as_gymnasiums_wrapper_does():
    ours, theirs = (
        gymnasium.make_vec(ENV, 2, mode, render_mode="rgb_array_list")
        for mode in ("vector_entry_point", "sync")
    )
    for env in (ours, theirs):
        env.reset(seed=0)
        drive(env, 2)
        env.reset(options={"reset_mask": np.array([False, True])})
    frames = ours.render()
    assert list(map(len, frames)) == [3, 1]
    assert data_equivalence(frames, theirs.render(), exact=True)
    assert ours.render() == ([], [])


@pytest.mark.parametrize("make", [gymnasium.make, gymnasium.make_vec])
def test_without_a_render_mode_nothing_is_drawn(make):
    env = make(ENV, render_mode=None).unwrapped
    env.reset(seed=0)
    with pytest.warns(UserWarning, match="render_mode"):
        assert env.render() is None


def test_a_frame_ignores_the_users_matplotlib_settings_and_leaves_them_alone():
    def frame():
        env = gymnasium.make(ENV, render_mode="rgb_array")
        env.reset(seed=0)
        return env.render()

    usual = frame()
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30, "figure.facecolor": "red"}):
        np.testing.assert_array_equal(frame(), usual)
        assert matplotlib.rcParams["font.size"] == 30


def test_the_env_never_loads_torch_and_loads_matplotlib_only_to_draw():
    code = f"""
import gymnasium, sys
env = gymnasium.make({ENV!r}, render_mode="rgb_array")
env.reset(), env.step(1)
assert "matplotlib" not in sys.modules
env.render()
assert "torch" not in sys.modules
print(sys.modules["matplotlib"].get_backend())"""
    assert run("-c", code, env={"MPLBACKEND": "svg"}).stdout == "svg\n"


@pytest.mark.parametrize("action", [-1, len(rules.MACROS), 1.5, [1, 1]])
def test_the_env_refuses_an_action_that_is_no_macro(action):
    env = gymnasium.make(ENV).unwrapped
    env.reset(seed=0)
    with pytest.raises(ValueError, match="actions must be integers from 0 to 18"):
        env.step(action)


@pytest.mark.parametrize(
    ("name", "value"), [("num_envs", 0), ("max_episode_steps", 0), ("render_mode", "ansi")]
)
def test_a_bad_argument_is_named(name, value):
    with pytest.raises(ValueError, match=name):
        gymnasium.make_vec(ENV, **{name: value})


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("seed", [1]),
        ("world", -1),
        ("world", 1.5),
        ("world", [1, 2, 3]),
        ("reset_mask", np.array([0, 1])),
        ("reset_mask", np.array([True])),
        ("reset_mask", np.array([False, False])),
    ],
)
def test_a_bad_reset_is_named(name, value):
    arguments = {"seed": value} if name == "seed" else {"options": {name: value}}
    with pytest.raises(ValueError, match=name):
        gymnasium.make_vec(ENV, 2).reset(**arguments)


def test_every_slot_must_be_reset_first():
    env = gymnasium.make_vec(ENV, 2, render_mode="rgb_array")
    some = {"reset_mask": np.array([True, False])}
    for call in (env.render, lambda: env.step([1, 1]), lambda: env.reset(options=some)):
        with pytest.raises(gymnasium.error.ResetNeeded):
            call()


def test_info_gives_the_cause_on_the_step_that_an_attempt_ends():
    env = gymnasium.make(ENV)
    env.reset(seed=0)
    infos = [env.step(ACTIONS.index("gas + reverse"))[4] for _ in range(300)]
    assert {(info["attempt_start"], info["ending"]) for info in infos} == {
        (False, ""),
        (True, "stuck"),
    }
    assert [info["ending"] for *_, info in drive(env, 600)][-1] == "time"


@pytest.mark.parametrize("make", [gymnasium.make, gymnasium.make_vec])
def test_a_weights_file_scores_in_the_env_what_it_does_when_evaluated(make, policy_file):
    env = make(ENV)
    act = load_policy(str(policy_file.parent), env)
    for world in (3, 7):  # the second trial starts with a cleared memory
        env.reset(options={"world": world})
        info = [env.step(act()) for _ in range(900)][-1][4]
        assert info["score"] == play(lambda: PolicyDriver(lively_policy()), EMBEDDED, [world])


def test_stable_baselines_gets_what_its_own_vector_env_would_give():
    from stable_baselines3.common.vec_env import DummyVecEnv

    from rover.sim.sb3 import RoverVecEnv

    ours, theirs = RoverVecEnv(2), DummyVecEnv([lambda: gymnasium.make(ENV)] * 2)
    ours.seed(5), theirs.seed(5)
    np.testing.assert_array_equal(ours.reset(), theirs.reset())
    for _ in range(905):
        (*arrays, infos), (*expected, their_infos) = (
            e.step(np.ones(2, int)) for e in (ours, theirs)
        )
        for one, other in zip(arrays, expected, strict=True):
            np.testing.assert_allclose(one, other, rtol=1e-6, atol=1e-6)
        np.testing.assert_equal(infos, their_infos)


def test_the_manuals_examples_run_and_it_lists_the_actions(policy_file, tmp_path, monkeypatch):
    page = (ROOT / "docs/gymnasium.md").read_text()
    assert dict(re.findall(r"\| (\d+) \| `([a-z +]+)` ", page)) == {
        str(number): name for number, name in enumerate(ACTIONS)
    }
    (tmp_path / "output").mkdir()
    shutil.copy(policy_file, tmp_path / "output")
    monkeypatch.chdir(tmp_path)
    scope = {}
    exec("".join(re.findall(r"```python\n(.*?)```", page, re.S)).replace("1_000_000", "1"), scope)
    assert scope["info"]["elapsed"] == 1
    assert scope["model"].num_timesteps
