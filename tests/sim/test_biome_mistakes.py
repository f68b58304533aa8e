import math
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest

from rover.report.choice import choose_courses
from rover.sim import biome as b
from rover.sim import compose, custom
from rover.sim.biome import Biome, Clock, Effect, Phase
from rover.sim.biomes import biome_checks
from rover.sim.biomes.known import ANCHORS, TRAINING
from rover.sim.core import EmbeddedSimulator
from rover.sim.env import RoverEnv
from rover.sim.formula import above, ramp, sin
from rover.system.errors import RoverError
from rover.training.settings import Settings
from rover.trials.runner import TrialRunner

PLAIN = Biome("Mine", grip=1, ambient=-40, transfer=1, solar=1)


def body(*arguments, **fields):
    return {"on_body": (Effect(*arguments, **fields),)}


def wheels(**fields):
    return {"on_wheels": (Effect(**fields),)}


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"grip": "0.5"}, "grip"),
        ({"grip": math.nan}, "grip"),
        ({"grip": (0.7, 0.5)}, "grip"),
        ({"grip": (0.1, 0.2, 0.3)}, "grip"),
        ({"grip": b.speed}, "grip"),
        ({"gravity": -1.0}, "gravity"),
        ({"ambient": None}, "ambient"),
        ({"liquid": "no"}, "liquid"),
        ({"relief": 2.0}, "relief"),
        ({"relief": (1, 1, 1e5, 1)}, "relief"),
        ({"clock": (600, 150)}, "clock"),
        ({"clock": Clock(0, 0)}, "clock"),
        ({"clock": Clock(150, 600)}, "clock"),
        ({"clock": Clock(10, 2.5)}, "clock"),
        ({"on_body": (b.speed,)}, "on_body[0]"),
        (body(Phase.ON, push=-5), "on_body[0].when"),
        (body(Phase.OFF, push=-5) | {"clock": Clock(60, 60)}, "on_body[0].when"),
        (body(-5), "on_body[0].when"),
        (body(push=(1, 2)), "on_body[0].push"),
        (body(push=math.inf), "on_body[0].push"),
        (body(grip=-1), "on_body[0].grip"),
        (wheels(twist=b.speed), "on_wheels[0].twist"),
        (body(faster_than=3, up_to=2, push=1), "on_body[0].up_to"),
    ],
)
def test_a_mistake_is_refused_as_the_biome_is_made(fields, named):
    with pytest.raises(RoverError) as refusal:
        replace(PLAIN, **fields)
    assert f"'Mine': {named} " in str(refusal.value)


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        (body(), "on_body[0] does nothing"),
        (body(faster_than=20, push=0, drain=1), "on_body[0].faster_than"),
        (body(drain=ramp(b.speed - 50)), "on_body[0].drain never acts; speed is from 0 to 15"),
        (body(up_to=2, twist=ramp(b.speed - 3)), "on_body[0].twist never"),
        (body(push=above(b.battery, 80)), "on_body[0].push never"),
        (body(push=sin(b.wetness)), "on_body[0].push never"),
        (body(lift=b.buildup), "on_body[0].lift never"),
        (body(stall=b.heater - 1), "on_body[0].stall never"),
        (wheels(drag=b.viscosity * b.speed), "on_wheels[0].drag never"),
        (wheels(sinkage=1), "on_wheels[0].sinkage"),
        (body(push=math.nan * b.speed), "on_body[0].push is not a sound"),
        (body(push=sin(2.0)), "on_body[0].push is not a sound"),
        (body(drag=500), "drag is too strong"),
        (body(push=-500 * b.velocity, drain=0.2), "push is too strong"),
        ({"wind": 1e5}, "wind is too strong"),
        ({"transfer": 1e5}, "transfer is too strong"),
    ],
)
def test_a_users_hazard_that_never_acts_or_blows_up_is_refused(fields, named, monkeypatch):
    monkeypatch.setitem(custom.POOLS, "mine", [replace(PLAIN, **fields)])
    uses = (
        Settings(mix={"mine": 0.1}).validate,
        lambda: choose_courses("mine", "embedded", []),
        lambda: RoverEnv("mine"),
    )
    for use in uses:
        with pytest.raises(RoverError) as refusal:
            use()
        assert f"'Mine': {named}" in str(refusal.value)


def test_lists_and_a_missing_comma_make_the_same_biome():
    effect = Effect(push=-1)
    clean = replace(PLAIN, grip=(0.5, 1), on_body=(effect,), relief=(1, (1, 2), 1, 1))
    for effects in ([effect], effect, iter([effect])):
        typed = replace(PLAIN, grip=[0.5, 1], on_body=effects, relief=[1, [1, 2], 1, 1])
        assert {typed} == {clean}


def test_no_known_or_invented_biome_is_refused():
    for biome in (*ANCHORS, *TRAINING):
        biome_checks.check(biome)
    assert len(list(islice(compose.stream(0), 5000))) == 5000


@pytest.mark.parametrize(
    "fields",
    [
        body(drag=500),
        body(drag=-20),
        body(push=1e4),
        body(vertical_drag=500),
        body(pitch_drag=500),
        body(push=math.nan * b.speed),
        body(heat=1e3 * b.temperature),
        wheels(drag=1e4),
        wheels(suction=1e4),
    ],
)
def test_physics_that_blows_up_scores_next_to_nothing(fields):
    runner = TrialRunner(EmbeddedSimulator(16, only=replace(PLAIN, **fields)))
    runner.start_trials(range(16))
    for _ in range(300):
        runner.step(np.ones(16, int))
        assert np.isfinite(runner.obs).all()
    assert runner.scores.max() < 10
