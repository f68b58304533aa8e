"""Applies a zone's effects to the body and to the wheels."""

from rover.rules import Control
from rover.sim.biome import Phase
from rover.sim.formula import Signal, evaluate
from rover.sim.physics.body import MASS
from rover.sim.physics.catalogue import Catalogue
from rover.sim.physics.engine import MAX_RPM, holds
from rover.sim.physics.kernel import Record, Table, kernel, saturate
from rover.sim.physics.state import TICK
from rover.sim.physics.terrain import slope_at


@kernel
def _add_up(
    rover: Record, zone: Record, biome: Record, span: Record, catalogue: Catalogue, velocity: float
) -> None:
    """Sum the effects in `span` that are active now into the outputs in `catalogue.signals`."""
    signals, speed = catalogue.signals, abs(velocity)
    signals[Signal.ONE.value], signals[Signal.TICK.value] = 1.0, float(rover.tick)
    signals[Signal.VELOCITY.value], signals[Signal.SPEED.value] = velocity, speed
    signals[Signal.HEADING.value] = 1.0 if velocity >= 0.0 else -1.0
    signals[Signal.GRAVITY.value] = rover.gravity
    signals[Signal.VISCOSITY.value], signals[Signal.SINK.value] = zone.viscosity, zone.sink
    for output in range(Signal.PUSH.value, Signal.GRIP.value):
        signals[output] = 0.0
    is_on = biome.window > 0 and (rover.tick + biome.offset) % biome.period < biome.window
    for index in range(span.start, span.stop):
        effect = catalogue.effects[index]
        in_phase = effect.when == Phase.ALWAYS or (effect.when == Phase.ON) == is_on
        if in_phase and effect.faster_than < speed <= effect.up_to:
            evaluate(catalogue.rows, effect.rows.start, effect.rows.stop, signals)


@kernel
def _extend(
    signals: Table,
    rover: Record,
    world: Record,
    zone: Record,
    x: float,
    axle: float,
    slip: float,
    load: float,
) -> None:
    """Supply the further signals of an extended biome, at `x`, and clear its further outputs."""
    controls = rover.controls
    signals[Signal.CLIMB.value], signals[Signal.SURGE.value] = rover.vy, rover.surge
    signals[Signal.ALOFT.value] = TICK * float(rover.airborne_ticks)
    signals[Signal.SLIP.value], signals[Signal.LOAD.value] = slip, load
    signals[Signal.PITCH.value], signals[Signal.PITCH_RATE.value] = rover.pitch, rover.pitch_rate
    signals[Signal.THROTTLE.value] = rover.throttle if rover.running else 0.0
    signals[Signal.BRAKE.value] = holds(controls, Control.BRAKE)
    signals[Signal.TILT.value] = holds(controls, Control.NOSE_UP)
    signals[Signal.TILT.value] -= holds(controls, Control.NOSE_DOWN)
    signals[Signal.GEAR.value], signals[Signal.REVS.value] = rover.gear, rover.rpm / MAX_RPM
    signals[Signal.FRONT_DRIVE.value] = rover.front.share
    signals[Signal.HEATER.value] = rover.heating
    signals[Signal.SCANNING.value] = rover.scan_ticks > 0
    signals[Signal.TEMPERATURE.value] = rover.temperature
    signals[Signal.BATTERY.value] = rover.battery
    signals[Signal.PLACE.value] = x - max(zone.start, 0.0)
    signals[Signal.SLOPE.value], signals[Signal.AXLE.value] = slope_at(world, x), axle
    signals[Signal.DWELL.value] = TICK * float(rover.tick - rover.entry_tick)
    signals[Signal.BUILDUP.value] = rover.buildup
    for output in range(Signal.GRIP.value, Signal.BUILD.value + 1):
        signals[output] = 0.0


@kernel
def apply_body_effects(rover: Record, world: Record, zone: Record, catalogue: Catalogue) -> None:
    biome, signals = catalogue.biomes[zone.biome], catalogue.signals
    if biome.on_body.start == biome.on_body.stop:
        return
    if biome.extended:
        slip, load = rover.front.slip + rover.rear.slip, rover.front.load + rover.rear.load
        _extend(signals, rover, world, zone, rover.x, 0.0, 0.5 * slip, 0.5 * load)
    signals[Signal.PENETRATION.value] = signals[Signal.WETNESS.value] = 0.0
    _add_up(rover, zone, biome, biome.on_body, catalogue, rover.vx)
    push, drag = signals[Signal.PUSH.value], signals[Signal.DRAG.value]
    lift, vertical_drag = signals[Signal.LIFT.value], signals[Signal.VERTICAL_DRAG.value]
    twist, pitch_drag = signals[Signal.TWIST.value], signals[Signal.PITCH_DRAG.value]
    drain, fixed_drain = signals[Signal.DRAIN.value], signals[Signal.FIXED_DRAIN.value]
    rover.force_x += MASS * (push - drag * rover.vx)
    rover.force_y += MASS * (lift - vertical_drag * rover.vy)
    rover.torque += MASS * (twist - pitch_drag * rover.pitch_rate)
    rover.cost += drain * zone.drain_factor + fixed_drain
    if biome.extended:
        rover.temperature += TICK * signals[Signal.HEAT.value]
        rover.running &= signals[Signal.STALL.value] <= 0.0
        rover.buildup = saturate(rover.buildup + TICK * signals[Signal.BUILD.value])


@kernel
def wheel_effects(
    rover: Record,
    wheel: Record,
    world: Record,
    zone: Record,
    biome: Record,
    catalogue: Catalogue,
    velocity: float,
    wetness: float,
) -> tuple[float, float, float, float]:
    """The sinkage, drag, suction and drain on a wheel that touches the ground."""
    signals = catalogue.signals
    if biome.extended:
        axle = 1.0 if wheel.mount_offset > 0.0 else -1.0
        _extend(signals, rover, world, zone, wheel.x, axle, wheel.slip, wheel.load)
    if biome.on_wheels.start == biome.on_wheels.stop:
        return 0.0, 0.0, 0.0, 0.0
    signals[Signal.PENETRATION.value], signals[Signal.WETNESS.value] = wheel.penetration, wetness
    _add_up(rover, zone, biome, biome.on_wheels, catalogue, velocity)
    sinkage, drag = signals[Signal.SINKAGE.value], signals[Signal.DRAG.value]
    return sinkage, drag, signals[Signal.SUCTION.value], signals[Signal.DRAIN.value]


@kernel
def traction_factors(signals: Table) -> tuple[float, float]:
    """On the wheel's grip and on its drive, after `wheel_effects` of an extended biome."""
    return max(0.0, 1.0 + signals[Signal.GRIP.value]), 1.0 + signals[Signal.THRUST.value]
