"""The simulator on its own terms. `test_fidelity.py` compares it with the contest's."""

import math
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from helpers import EMBEDDED
from hypothesis import given
from hypothesis import strategies as st
from numba import njit

from rover import rules
from rover.rules import Control
from rover.sim import biome, body, formula, terrain
from rover.sim.biome import Clock, Effect, Phase
from rover.sim.biomes import ANCHORS, FIRM, GAPS, KNOWN, SAND, TRAINING, WATER
from rover.sim.core import EmbeddedSimulator
from rover.sim.formula import Shape, Signal
from rover.sim.invent import invent
from rover.sim.sensors import Sensor
from rover.sim.splits import FOLDS, pool_of
from rover.sim.state import Ending
from rover.trials import TrialRunner

ENV = "rover.sim.env:MarsRover-v0"


class Rig:
    """One rover on level ground, stepped tick by tick."""

    def __init__(self, ground=FIRM, settle=80, **changes):
        self.simulator = EmbeddedSimulator(1, only=replace(ground, relief=(0, 0, 0, 0), **changes))
        self._obs, self._reward = np.zeros((1, 148), "f4"), np.zeros(1, "f4")
        self.obs, self.rover, self.world = (
            self._obs[0],
            self.simulator.rovers[0],
            self.simulator.worlds[0],
        )
        self.simulator.reset_at(0, 1, True, self.obs)
        self.hold(0, settle)

    def hold(self, word, ticks=1):
        flags = np.zeros((2, 1), "u1")
        for _ in range(ticks):
            self.simulator.step(np.array([word], "i4"), self._obs, self._reward, *flags)
        self.reward, (self.terminated, self.truncated) = self._reward[0], flags[:, 0]
        return self

    def lift(self, height, pitch=0.0):
        for part in (self.rover, self.rover["front"], self.rover["rear"]):
            part["y"] += height
        self.rover["pitch"] = pitch
        return self


def test_a_dropped_rover_settles_on_its_springs():
    rig = Rig(settle=300)
    assert rig.rover["y"] == pytest.approx(0.7585, abs=1e-3)
    assert rig.obs[[Sensor.FRONT_WHEEL, Sensor.REAR_WHEEL]].tolist() == [1, 1]
    assert (rig.rover["x"], rig.rover["battery"]) == pytest.approx((1, 60))


def test_gears_cap_speed_and_burn_fuel():
    rig = Rig().hold(Control.GAS, 300)
    assert rig.rover["vx"] == pytest.approx(2, abs=0.05)
    assert rig.rover["battery"] == pytest.approx(60 - 5 * 0.18225)
    assert 2.8 < rig.hold(Control.GAS | Control.SHIFT_UP).hold(Control.GAS, 200).rover["vx"] < 3.0


def test_a_stalled_engine_restarts_only_out_of_gear():
    rig = Rig().hold(Control.GAS, 100).hold(Control.GAS | Control.SHIFT_UP).hold(Control.BRAKE, 150)
    assert not rig.hold(Control.IGNITION).rover["running"]
    rig.hold(Control.CLUTCH | Control.SHIFT_DOWN, 50)
    assert rig.rover["gear"] == 0
    assert rig.hold(Control.IGNITION).rover["running"]


def test_the_panel_stops_the_rover_and_charges_it():
    rig = Rig(solar=1.5).hold(Control.PANEL).hold(Control.GAS, 59 + 120)
    assert rig.rover["battery"] == pytest.approx(60 + 2 * 1.5, abs=0.06)
    assert (rig.rover["x"], rig.obs[Sensor.ENGINE_STOPPED]) == pytest.approx((1, 1))


def test_a_scan_costs_charge_shows_a_gap_and_expires():
    rig = Rig(GAPS).hold(Control.LIDAR)
    assert rig.rover["battery"] == pytest.approx(60 - 0.26)
    assert rig.obs[Sensor.LIDAR_HEIGHTS] == pytest.approx(-rig.rover["y"])
    assert rig.obs[Sensor.LIDAR_SURVEY + 3 * 5 + 1] == -1  # 18 m ahead
    assert not rig.hold(0, 119).obs[Sensor.LIDAR_HEIGHTS : Sensor.GEAR].any()


@pytest.mark.parametrize(
    ("prepare", "ending", "reward"),
    [
        (lambda rig: None, Ending.STUCK, -30),
        (lambda rig: rig.lift(2, pitch=0.9), Ending.BAD_LANDING, -30),
        (lambda rig: rig.lift(5, pitch=2.3), Ending.ROLLOVER, -30),
        (lambda rig: rig.world["void"].fill(1) or rig.lift(-7), Ending.FALL, -30),
        (lambda rig: rig.rover.__setitem__("battery", 0), Ending.BATTERY, 0),
        (lambda rig: rig.rover.__setitem__("x", 800.5), Ending.FINISH, 100),
        (lambda rig: rig.rover.__setitem__("trial_ticks", 7190), Ending.TIME, 0),
    ],
)
def test_each_ending_is_reported_with_its_reward(prepare, ending, reward):
    rig = Rig()
    prepare(rig)
    while not (rig.hold(0).terminated or rig.truncated):
        pass
    assert (rig.rover["ending"], rig.truncated) == (ending, ending == Ending.TIME)
    assert rig.reward == pytest.approx(reward, abs=1)


def test_sand_slows_the_rover_and_keeps_its_ruts():
    sand, firm = (Rig(ground).hold(Control.GAS, 300) for ground in (SAND, FIRM))
    assert sand.rover["x"] < 0.7 * firm.rover["x"]
    assert sand.world["heights"].min() < -0.01
    assert not firm.world["heights"].any()


def test_a_timed_hazard_acts_only_in_its_window_and_band_of_speeds():
    effects = (Effect(Phase.ON, drain=6.0), Effect(Phase.OFF, faster_than=1.0, drain=60.0))
    rig = Rig(settle=200, clock=Clock(period=100, window=10, offset=5), on_body=effects)
    assert rig.rover["battery"] == pytest.approx(60 - 20 * 6 / 60)


def test_a_respawn_keeps_the_zones_and_the_clock_and_redraws_the_ground():
    simulator = EMBEDDED(1)
    runner = TrialRunner(simulator)
    runner.start_trial(0, 3)
    runner.step(np.array([1]))
    before = simulator.worlds.copy()
    simulator.reset_at(0, 4, False, runner.obs[0])
    for name in ("biome", "end", "grip", "surprise_strength"):
        np.testing.assert_array_equal(simulator.worlds["zones"][name], before["zones"][name])
    assert (simulator.worlds["heights"] != before["heights"]).mean() > 0.5
    assert (simulator.rovers["trial_ticks"][0], simulator.rovers["tick"][0]) == (8, 0)


@given(st.integers(0, 2**31 - 1))
def test_courses_follow_the_plan_of_zones(world):
    simulator = EMBEDDED(1)
    TrialRunner(simulator).start_trial(0, world)
    zones, heights = simulator.worlds[0]["zones"], simulator.worlds[0]["heights"]
    assert len(set(zones["biome"])) == 14
    assert (zones["biome"] < len(ANCHORS)).tolist() == [index % 3 == 0 for index in range(14)]
    assert zones["start"][0] == -8
    assert all(30 <= length <= 70 for length in np.diff(zones["start"]))
    assert simulator.worlds[0]["void"].any() == (KNOWN.index(GAPS) in zones["biome"])
    for zone in zones[1:-1][zones["biome"][1:-1] == KNOWN.index(WATER)]:
        assert heights[int(4 * zone["start"]) : int(4 * zone["end"])].min() < zone["water_level"]


def test_the_tabulated_waves_are_sines():
    phase, x = 0.7, np.arange(4096) / 4
    blend = math.cos(phase) * terrain.WAVE_SINES + math.sin(phase) * terrain.WAVE_COSINES
    np.testing.assert_allclose(blend, np.sin(np.outer((0.13, 0.53, 1.37), x) + phase), atol=1e-6)


@njit
def clear_and_depth(rovers, worlds):
    return body._is_clear(rovers[0], worlds[0]), body._deepest_point(rovers[0], worlds[0])[0]


def test_the_hulls_shortcut_never_hides_a_buried_point():
    simulator, random, seen = EMBEDDED(1), np.random.default_rng(0), set()
    TrialRunner(simulator).start_trial(0, 1)
    rover, heights = simulator.rovers[0], simulator.worlds[0]["heights"]
    heights += random.uniform(-0.3, 0.3, 4096).astype("f4")
    for x, height, pitch in random.uniform((-2, 0, -3), (1030, 1.5, 3), (3000, 3)):
        rover["x"], rover["y"] = x, heights[np.clip(int(4 * x), 0, 4095)] + height
        rover["cos_pitch"], rover["sin_pitch"] = math.cos(pitch), math.sin(pitch)
        clear, depth = clear_and_depth(simulator.rovers, simulator.worlds)
        seen.add((clear, depth > 0))
    assert seen == {(True, False), (False, False), (False, True)}


@njit
def evaluate(rows, values):
    formula.evaluate(rows, 0, len(rows), values)


def by_definition(value, signals):
    def factor(item):
        if isinstance(item, Signal):
            return signals[item]
        inner = by_definition(item.inner, signals)
        shapes = (
            inner,
            math.sin(inner),
            math.tanh(inner),
            min(max(inner, 0), item.cap),
            abs(inner),
            inner > 0,
        )
        return shapes[Shape(item.shape)]

    return sum(
        number * math.prod(map(factor, factors)) for number, factors in formula.formula(value).terms
    )


def test_formulas_mean_what_they_say():
    signals, speed, tick = np.zeros(64), biome.speed, biome.tick
    signals[[Signal.ONE, Signal.SPEED, Signal.TICK]] = 1, 1.5, 40
    written = (2 - speed) * (1 + formula.sin(tick / 9)) * speed * speed * abs(-tick) - formula.ramp(
        speed
    )
    assert by_definition(written, signals) == pytest.approx(
        0.5 * (1 + math.sin(40 / 9)) * 2.25 * 40 - 1
    )


def test_every_hazards_rows_compute_its_formulas():
    random, outputs = np.random.default_rng(0), list(Signal)[Signal.PUSH :]
    for one in (*KNOWN, *invent(20, seed=1)):
        for effect in one.on_body + one.on_wheels:
            formulas = {output: getattr(effect, output.name.lower()) for output in outputs}
            values = np.zeros(formula.MAX_VALUES)
            values[: Signal.PUSH] = 1, random.integers(7200), *random.uniform(0, 3, Signal.PUSH - 2)
            expected = [by_definition(value, values) for value in formulas.values()]
            evaluate(np.array(formula.to_rows(formulas), formula.ROW), values)
            assert values[outputs].tolist() == pytest.approx(expected, abs=1e-9)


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


def test_folds_partition_the_training_biomes():
    assert sorted(one.name for fold in FOLDS for one in pool_of(fold)) == sorted(
        one.name for one in TRAINING
    )
    for fold in FOLDS:
        assert set(pool_of(f"without-{fold}")) == set(TRAINING) - set(pool_of(fold))


def test_the_unseen_split_is_frozen():
    unseen = pool_of("unseen")
    assert sum(one.clock.period for one in unseen) == 24961
    assert sum(one.grip[0] for one in unseen) == pytest.approx(38.803424)


def test_the_gymnasium_env_passes_check_env():
    check_env(gymnasium.make(ENV).unwrapped, skip_render_check=True)


def test_the_single_and_vector_envs_play_a_world_alike():
    single, vector = gymnasium.make(ENV), gymnasium.make_vec(ENV, 2)
    single.reset(options={"world": 7})
    vector.reset(options={"world": [3, 7]})
    for _ in range(50):
        (one, reward, *_), (both, rewards, *_) = single.step(1), vector.step([1, 1])
    np.testing.assert_array_equal(one, both[1])
    assert reward == rewards[1] != rewards[0]


@pytest.mark.parametrize("action", [-1, len(rules.MACROS), 1.5])
def test_the_env_refuses_an_action_that_is_no_macro(action):
    env = gymnasium.make(ENV).unwrapped
    env.reset(seed=0)
    with pytest.raises(ValueError, match="actions must be in"):
        env.step(action)
