"""The drivetrain: drive mode, clutch, gearbox, engine speed, stalls and heat."""

import numpy as np

from rover.rules import Control
from rover.sim.physics.kernel import Record, clip, kernel, saturate, smoothstep
from rover.sim.physics.state import TICK, ZONES

# By gear; 0 is neutral.
RATIO = np.array((0.0, 4.2, 3.1, 2.35, 1.8, 1.4, 1.1, 0.86, 0.68))
TOP_SPEED = np.array((1.0, 2.0, 3.0, 4.2, 5.6, 7.2, 9.0, 11.0, 13.5))  # m/s; neutral's is unused
LUG_RPM = np.array((0.0, 0.0, 1400, 1900, 2600, 3000, 3300, 3500, 3700))
FUEL_FACTOR = np.array((0.0, 1.0, 1.12, 1.28, 1.48, 1.75, 2.1, 2.55, 3.1))
TOP_GEAR = 8
IDLE_RPM, MAX_RPM = 1100.0, 9000.0
FRONT_SHARE = (0.0, 1.0, 0.5)  # of the thrust, by drive mode: rear, front, both
COLDEST_START = -25.0  # °C


@kernel
def holds(word: int, control: Control) -> bool:
    return (word & control.value) != 0


@kernel
def _road_rpm(rover: Record, gear: int) -> float:
    return float(MAX_RPM * abs(rover.vx) / TOP_SPEED[gear])


@kernel
def _revs(rover: Record) -> float:
    return saturate((rover.rpm - IDLE_RPM) / (MAX_RPM - IDLE_RPM))


@kernel
def _torque_curve(rover: Record) -> float:
    return 1.2 - 0.58 * abs(_revs(rover) - 0.55) / 0.55


@kernel
def _warmth(rover: Record) -> float:
    return saturate((rover.temperature + 38.0) / 103.0)


@kernel
def work_gearbox(rover: Record) -> None:
    if holds(rover.pressed, Control.DRIVE_MODE):
        rover.drive_mode = (rover.drive_mode + 1) % 3
    rover.front.share = FRONT_SHARE[rover.drive_mode]
    rover.rear.share = 1.0 - rover.front.share
    pedal = holds(rover.controls, Control.CLUTCH)
    rover.clutch = saturate(rover.clutch + TICK * (-10.0 if pedal else 3.5))
    _shift(rover, pedal)
    if rover.gear <= 1:
        rover.load_factor = rover.gear
    else:
        lug = LUG_RPM[rover.gear]
        rover.load_factor = saturate((_road_rpm(rover, rover.gear) - 0.85 * lug) / (0.15 * lug))


@kernel
def _shift(rover: Record, pedal: bool) -> None:
    rover.shift_cooldown = max(0, rover.shift_cooldown - 1)
    rover.request_ticks = max(0, rover.request_ticks - 1)
    upshift = holds(rover.controls, Control.SHIFT_UP)
    if upshift or holds(rover.controls, Control.SHIFT_DOWN):
        rover.shift_request, rover.request_ticks = 1 if upshift else -1, 60
    gear = rover.gear + rover.shift_request
    if rover.request_ticks == 0 or rover.shift_cooldown > 0 or not 0 <= gear <= TOP_GEAR:
        return
    if rover.shift_request > 0:
        needed = 0.98 * (1700.0 + 800.0 * saturate(2.2 * abs(rover.sin_pitch)))
        fast_enough = gear == 1 or _road_rpm(rover, gear) >= needed
        allowed = fast_enough and (pedal or (upshift and rover.throttle != 0.0))
    else:
        allowed = pedal and (gear == 0 or _road_rpm(rover, gear) <= 8500.0)
    if allowed:
        rover.gear, rover.request_ticks, rover.shift_cooldown = gear, 0, 45


@kernel
def run_engine(rover: Record) -> None:
    pedal = holds(rover.controls, Control.CLUTCH)
    disengaged = pedal or rover.gear == 0
    rover.overheated &= rover.temperature > 92.0
    can_start = disengaged and rover.temperature >= COLDEST_START and not rover.overheated
    if holds(rover.pressed, Control.IGNITION) and can_start and not rover.running:
        rover.running, rover.rpm = True, max(rover.rpm, 700.0)
    rover.rpm = clip(rover.rpm + TICK * _rpm_rate(rover, disengaged), 0.0, MAX_RPM)
    can_stall = rover.running and rover.gear > 1 and not pedal
    lugging = can_stall and rover.clutch > 0.85 and rover.load_factor < 0.12
    rover.lug_ticks = rover.lug_ticks + 1 if lugging else 0
    if can_stall and (rover.rpm < 650.0 or rover.lug_ticks >= 45):
        rover.running = False


@kernel
def _rpm_rate(rover: Record, disengaged: bool) -> float:
    torque = -7.0 * (0.35 + 0.65 * rover.rpm / MAX_RPM)
    if rover.running:
        warm_up = 0.35 + 0.65 * _warmth(rover)
        torque += 91.125 * abs(rover.throttle) * _torque_curve(rover) * warm_up
        if disengaged:
            torque += clip(0.08 * (IDLE_RPM - rover.rpm), 0.0, 41.0)
    unloaded = 19.894 * torque
    if rover.gear == 0 or rover.clutch <= 0.001:
        return float(unloaded)
    road = _road_rpm(rover, rover.gear)
    if rover.gear == 1 and rover.throttle != 0.0:
        road = max(road, IDLE_RPM)
    front, rear = rover.front.share > 0.0, rover.rear.share > 0.0
    touching = (front and rover.front.touching) or (rear and rover.rear.touching)
    slip = max(rover.front.slip if front else 0.0, rover.rear.slip if rear else 0.0)
    coupling = rover.clutch * (1.0 - 0.95 * slip if touching else 0.05)
    pull = clip((road - rover.rpm) * (2.4 + 1.2 * rover.clutch), -5120.0, 3200.0)
    return float(coupling * pull + (1.0 - 0.88 * coupling) * unloaded)


@kernel
def thrust_at_rest(rover: Record) -> float:
    """What the engine asks of the driven wheels together, before speed takes its share."""
    if not rover.running:
        return 0.0
    lug = 1.0 if rover.gear == 1 else saturate((rover.rpm - 650.0) / 1550.0)
    engine = _warmth(rover) * _torque_curve(rover) * rover.load_factor * lug
    return float(1708.6 * rover.throttle * rover.clutch * RATIO[rover.gear] * engine)


@kernel
def climate(rover: Record, world: Record) -> tuple[float, float]:
    """The air's temperature and heat transfer, blended within 4 m of a border."""
    zone = world.zones[rover.zone]
    if rover.zone > 0 and rover.x < zone.start + 4.0:
        earlier, later = world.zones[rover.zone - 1], zone
    elif rover.zone < ZONES - 1 and rover.x > zone.end - 4.0:
        earlier, later = zone, world.zones[rover.zone + 1]
    else:
        return zone.ambient, zone.transfer
    weight = smoothstep((rover.x - later.start + 4.0) / 8.0)
    return (
        earlier.ambient + weight * (later.ambient - earlier.ambient),
        earlier.transfer + weight * (later.transfer - earlier.transfer),
    )


@kernel
def exchange_heat(rover: Record, world: Record) -> None:
    ambient, transfer = climate(rover, world)
    zone = world.zones[rover.zone]
    if zone.liquid:
        wetness = saturate((zone.water_level - rover.y + 0.125) / 0.5)
        ambient, transfer = -50.0 + wetness * (ambient + 50.0), 1.0 + wetness * (transfer - 1.0)
    rover.ambient = ambient
    rover.heating = holds(rover.controls, Control.HEATER) and not rover.overheated
    heat = 18.0 if rover.heating else 0.0
    if rover.running:
        revs = _revs(rover)
        heat += 2.2 * (0.6 + 0.4 * revs) + 3.52 * abs(rover.throttle) * revs
        heat += 3.0 * rover.fuel_rate * (0.55 + 0.45 * rover.rpm / MAX_RPM)
    speed = abs(rover.vx)
    loss = (0.10 + 0.08 * speed / (speed + 6.0)) * transfer * (rover.temperature - ambient)
    rover.temperature += TICK * (heat - loss) / 8.0
    rover.overheated |= rover.temperature >= 115.0
    rover.running &= -38.0 < rover.temperature < 115.0
