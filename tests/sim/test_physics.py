"""The simulator on its own terms. `test_fidelity.py` compares it with the contest's."""

import ast
import math
import resource
import shutil
import sys
from dataclasses import replace
from importlib import import_module, util
from pathlib import Path

import numba
import numpy as np
import pytest
from helpers import EMBEDDED
from hypothesis import given
from hypothesis import strategies as st
from numba import njit
from numba.extending import is_jitted

from rover import rules
from rover.rules import Control
from rover.sim import biome, formula
from rover.sim.biome import Clock, Effect, Phase
from rover.sim.biomes.invent import invent
from rover.sim.biomes.known import ANCHORS, FIRM, GAPS, ICE, KNOWN, SAND, TRAINING, WATER
from rover.sim.biomes.splits import FOLDS, pool_of
from rover.sim.core import EmbeddedSimulator, Pools
from rover.sim.formula import Shape, Signal
from rover.sim.physics import body, kernel
from rover.sim.physics.sensors import Sensor
from rover.sim.physics.state import Ending
from rover.trials.runner import TrialRunner


def start(simulator, *seeds, trial_start=True):
    """Start an attempt in each slot, and return the sensors."""
    return simulator.reset(np.arange(simulator.slots), np.array(seeds), trial_start)


class Rig:
    """One rover on level ground."""

    def __init__(self, ground=FIRM, settle=80, **changes):
        self.simulator = EmbeddedSimulator(1, only=replace(ground, relief=(0, 0, 0, 0), **changes))
        self.rover, self.world = self.simulator.rovers[0], self.simulator.worlds[0]
        self.obs = start(self.simulator, 1)[0]
        if settle:
            self.hold(0, settle)

    def hold(self, word, ticks=1):
        hold = self.simulator.hold(np.full((ticks, 1), word, np.int32), self.obs[None])
        self.reward, self.ended = hold.rewards[-1, 0], hold.ended[-1, 0]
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
    while not rig.hold(0).ended:
        pass
    assert rig.rover["ending"] == ending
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
    simulator.hold(np.ones((8, 1), np.int32), start(simulator, 3))
    before = simulator.worlds.copy()
    start(simulator, 4, trial_start=False)
    for name in ("biome", "end", "grip", "surprise_strength"):
        np.testing.assert_array_equal(simulator.worlds["zones"][name], before["zones"][name])
    assert (simulator.worlds["heights"] != before["heights"]).mean() > 0.5
    assert (simulator.rovers["trial_ticks"][0], simulator.rovers["tick"][0]) == (8, 0)


@given(st.integers(0, 2**31 - 1))
def test_courses_follow_the_plan_of_zones(world):
    simulator = EMBEDDED(1)
    start(simulator, world)
    zones, heights = simulator.worlds[0]["zones"], simulator.worlds[0]["heights"]
    assert len(set(zones["biome"])) == 14
    assert (zones["biome"] < len(ANCHORS)).tolist() == [index % 3 == 0 for index in range(14)]
    assert zones["start"][0] == -8
    assert all(30 <= length <= 70 for length in np.diff(zones["start"]))
    assert simulator.worlds[0]["void"].any() == (KNOWN.index(GAPS) in zones["biome"])
    for zone in zones[1:-1][zones["biome"][1:-1] == KNOWN.index(WATER)]:
        assert heights[int(4 * zone["start"]) : int(4 * zone["end"])].min() < zone["water_level"]


def test_bare_ground_is_three_waves_of_the_contests_lengths_and_heights():
    simulator = EmbeddedSimulator(1, only=replace(FIRM, relief=(1, 1, 0, 0)))
    start(simulator, 5)
    heights = simulator.worlds[0]["heights"][20:-2]  # the start is levelled
    angles = np.outer(np.arange(20, 4094) / 4, (0.13, 0.53, 1.37))
    waves = np.hstack((np.sin(angles), np.cos(angles)))
    weights = np.linalg.lstsq(waves, heights)[0]
    np.testing.assert_allclose(waves @ weights, heights, atol=1e-5)
    # Smoothing takes 4% off the shortest.
    assert np.hypot(weights[:3], weights[3:]) == pytest.approx((0.27, 0.132, 0.06), rel=0.05)


def test_a_hold_of_eight_ticks_equals_eight_holds_of_one():
    whole, by_tick = (EmbeddedSimulator(16, Pools(pool_of("unseen"))) for _ in range(2))
    obs, tick_obs = (start(simulator, *range(16)) for simulator in (whole, by_tick))
    random, endings = np.random.default_rng(0), 0
    for _ in range(400):
        whims = random.choice(rules.MACROS, (8, 16))
        words = np.where(random.random((8, 16)) < 0.01, whims, Control.GAS).astype(np.int32)
        hold = whole.hold(words, obs)
        ticks = [by_tick.hold(word[None], tick_obs) for word in words]
        for at_once, parts in zip(hold, zip(*ticks, strict=True), strict=True):
            np.testing.assert_array_equal(at_once, np.concatenate(parts))
        np.testing.assert_array_equal(obs, tick_obs)
        endings += (hold.ended[-1] & ~hold.ended[0]).sum()
    assert endings
    assert whole.rovers["x"].max() > 40


@pytest.mark.parametrize("shares", [(0.2, 0.5, 0.3), (3, 0, 1), (0, 0, 1), (1, 0, 0)])
def test_pools_get_their_shares_of_the_trials(shares):
    simulator = EmbeddedSimulator(1000, Pools(TRAINING[:2], [ICE], TRAINING[2:5]))
    simulator.pools.shares = np.array(shares, float)
    start(simulator, *np.random.default_rng(0).integers(2**31, size=1000))
    between_anchors = simulator.worlds["zones"]["biome"][:, np.arange(14) % 3 > 0]
    pools = np.array([0, 0, 1, 2, 2, 2])[between_anchors - len(ANCHORS)]
    assert (pools == pools[:, :1]).all()
    found, wanted = np.bincount(pools[:, 0], minlength=3) / 1000, np.divide(shares, sum(shares))
    assert (np.abs(found - wanted) <= 3 * np.sqrt(wanted * (1 - wanted) / 1000)).all()


@njit
def clear_and_depth(rovers, worlds):
    return body._is_clear(rovers[0], worlds[0]), body._deepest_point(rovers[0], worlds[0])[0]


def test_the_hulls_shortcut_never_hides_a_buried_point():
    simulator, random, seen = EMBEDDED(1), np.random.default_rng(0), set()
    start(simulator, 1)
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
    signals, speed, tick = np.zeros(formula.MAX_VALUES), biome.speed, biome.tick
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


@pytest.mark.parametrize("split", ["train", "unseen", "novel"])
def test_random_driving_keeps_every_sensor_finite_and_small(split):
    runner, random = (
        TrialRunner(EmbeddedSimulator(64, Pools(pool_of(split)))),
        np.random.default_rng(0),
    )
    runner.start_trials(range(64))
    for _ in range(900):
        runner.step(np.where(random.random(64) < 0.1, random.integers(19, size=64), 1))
        assert np.abs(runner.obs).max() < 100
    assert runner.scores.mean() > 20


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


@pytest.fixture
def load_kernel(tmp_path, monkeypatch):
    """Imports a tiny entry point afresh, as a new process would. Its cache is in `tmp_path`."""
    source = tmp_path / "tiny.py"
    source.write_text(
        "from rover.sim.physics.kernel import entry_point\n"
        "@entry_point\ndef triple(x): return 3 * x\n"
    )
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for name in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(source / "no folder"))

    def load():
        spec = util.spec_from_file_location("tiny", source)
        monkeypatch.setitem(sys.modules, "tiny", module := util.module_from_spec(spec))
        spec.loader.exec_module(module)
        return module.triple

    return load


def compiles(triple):
    """Whether a call had to compile. It must give the right answer either way."""
    assert triple(14) == 42
    return not triple.dispatcher.stats.cache_hits


@pytest.mark.parametrize("files", ["*.nbi", "*.nbc"])
@pytest.mark.parametrize("damage", [lambda _: b"", lambda content: content[:-9]])
def test_a_damaged_kernel_cache_is_compiled_and_saved_again(load_kernel, tmp_path, files, damage):
    assert compiles(load_kernel())
    (path,) = tmp_path.rglob(files)
    path.write_bytes(damage(path.read_bytes()))
    assert compiles(load_kernel())
    assert not compiles(load_kernel())


@pytest.mark.parametrize("from_the_start", [True, False])
def test_kernels_compile_where_no_cache_can_be_written(load_kernel, tmp_path, from_the_start):
    triple = load_kernel()
    shutil.rmtree(tmp_path / "__pycache__")
    (tmp_path / "__pycache__").touch()  # stops root too, as permissions would not
    assert compiles(load_kernel() if from_the_start else triple)


@pytest.mark.parametrize("room", [0, 2000])
def test_kernels_compile_where_the_cache_has_no_room(load_kernel, room):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        assert compiles(load_kernel())
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert compiles(load_kernel())
    assert not compiles(load_kernel())


def test_an_edit_to_a_kernels_source_compiles_it_again(load_kernel, monkeypatch):
    assert compiles(load_kernel())
    monkeypatch.setattr(kernel, "FINGERPRINT", "edited")
    assert compiles(load_kernel())


def imports_of(module):
    """Each name that `module` imports from the project, and the module that it comes from."""
    for node in ast.walk(ast.parse(Path(module.__file__).read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("rover"):
            source = import_module(node.module)
            for alias in node.names:
                is_module = hasattr(source, "__path__")
                yield alias.name, getattr(source, alias.name) if is_module else source


def test_the_caches_fingerprint_covers_what_reaches_the_kernels_and_no_more():
    core = import_module("rover.sim.core")
    entry_points = filter(
        is_jitted, (getattr(one, "dispatcher", one) for one in vars(core).values())
    )
    used = {name for function in entry_points for name in function.py_func.__code__.co_names}
    # Further down, a constant may be computed from any import.
    reached, waiting = {core}, [source for name, source in imports_of(core) if name in used]
    while waiting:
        if (module := waiting.pop()) not in reached:
            reached.add(module)
            waiting += [source for _, source in imports_of(module)]
    reached.remove(import_module("rover.system.errors"))  # `biome.py` only raises its error
    covered = {path.resolve() for path in kernel._SOURCES}
    assert covered == {Path(module.__file__).resolve() for module in reached}
    assert "custom.py" not in {path.name for path in covered}
