"""Applies a zone's effects to the body and to the wheels."""

from rover.sim.biome import Phase
from rover.sim.body import MASS
from rover.sim.catalogue import Catalogue
from rover.sim.formula import Signal, evaluate
from rover.sim.kernel import Record, kernel

ONE, TICK, VELOCITY, SPEED, HEADING, GRAVITY, PENETRATION, WETNESS, VISCOSITY, SINK = map(
    int, list(Signal)[: Signal.PUSH]
)
PUSH, LIFT, TWIST, DRAG, VERTICAL_DRAG, PITCH_DRAG, SINKAGE, SUCTION, DRAIN, FIXED_DRAIN = map(
    int, list(Signal)[Signal.PUSH :]
)


@kernel
def _add_up(
    rover: Record, zone: Record, biome: Record, span: Record, catalogue: Catalogue, velocity: float
) -> None:
    """Sum the effects in `span` that are active now into the outputs in `rover.signals`."""
    signals, speed = rover.signals, abs(velocity)
    signals[ONE], signals[TICK], signals[GRAVITY] = 1.0, rover.tick, rover.gravity
    signals[VELOCITY], signals[SPEED] = velocity, speed
    signals[HEADING] = 1.0 if velocity >= 0.0 else -1.0
    signals[VISCOSITY], signals[SINK] = zone.viscosity, zone.sink
    for output in range(PUSH, FIXED_DRAIN + 1):
        signals[output] = 0.0
    is_on = biome.window > 0 and (rover.tick + biome.offset) % biome.period < biome.window
    for index in range(span.start, span.stop):
        effect = catalogue.effects[index]
        in_phase = effect.when == Phase.ALWAYS or (effect.when == Phase.ON) == is_on
        if in_phase and effect.faster_than < speed <= effect.up_to:
            evaluate(catalogue.rows, effect.rows.start, effect.rows.stop, signals)


@kernel
def apply_body_effects(rover: Record, zone: Record, catalogue: Catalogue) -> None:
    biome, signals = catalogue.biomes[zone.biome], rover.signals
    if biome.on_body.start == biome.on_body.stop:
        return
    _add_up(rover, zone, biome, biome.on_body, catalogue, rover.vx)
    rover.force_x += MASS * (signals[PUSH] - signals[DRAG] * rover.vx)
    rover.force_y += MASS * (signals[LIFT] - signals[VERTICAL_DRAG] * rover.vy)
    rover.torque += MASS * (signals[TWIST] - signals[PITCH_DRAG] * rover.pitch_rate)
    rover.cost += signals[DRAIN] * zone.drain_factor + signals[FIXED_DRAIN]


@kernel
def wheel_effects(
    rover: Record,
    zone: Record,
    biome: Record,
    catalogue: Catalogue,
    velocity: float,
    penetration: float,
    wetness: float,
) -> tuple[float, float, float, float]:
    """The sinkage, drag, suction and drain on a wheel that touches the ground."""
    if biome.on_wheels.start == biome.on_wheels.stop:
        return 0.0, 0.0, 0.0, 0.0
    signals = rover.signals
    signals[PENETRATION], signals[WETNESS] = penetration, wetness
    _add_up(rover, zone, biome, biome.on_wheels, catalogue, velocity)
    return signals[SINKAGE], signals[DRAG], signals[SUCTION], signals[DRAIN]
