"""An attempt: how it starts, the order of a tick, and how it ends."""

from rover import rules
from rover.rules import Control
from rover.sim.physics import body, engine, power, wheels
from rover.sim.physics.catalogue import Catalogue
from rover.sim.physics.course import zone_at
from rover.sim.physics.engine import holds
from rover.sim.physics.hazards import apply_body_effects
from rover.sim.physics.kernel import Record, kernel
from rover.sim.physics.state import TICK, Ending
from rover.sim.physics.terrain import height_at

MARS_GRAVITY = 3.71
TILT_TORQUE = 8.0
SHORTEST_FLIGHT = 6  # ticks; a shorter hop has no landing
STUCK_TICKS = 601
FINISH_REWARD, CRASH_REWARD = 100.0, -30.0
# Beyond these the physics has blown up: m/s (thrice the top gear's), rad/s, m in a tick, and °C.
SPEED_LIMIT, SPIN_LIMIT, STEP_LIMIT, HEAT_LIMIT = 40.0, 200.0, 3.0, 1e5


@kernel
def spawn(rover: Record, world: Record) -> None:
    """Place a rover whose fields are all zero at the start, 1 m above the ground."""
    rover.x = rover.mark = rules.START_X
    rover.y = height_at(world, rover.x) + 1.0
    rover.cos_pitch, rover.battery, rover.temperature, rover.clutch = 1.0, 60.0, 20.0, 1.0
    rover.running, rover.gear, rover.rpm = True, 1, engine.IDLE_RPM
    rover.ambient = engine.climate(rover, world)[0]
    rover.front.mount_offset, rover.rear.mount_offset = wheels.MOUNT_OFFSET, -wheels.MOUNT_OFFSET
    for wheel in (rover.front, rover.rear):
        wheel.x = rover.x + wheel.mount_offset
        wheel.y = rover.y + wheels.MOUNT_HEIGHT - wheels.REST_LENGTH


@kernel
def advance(rover: Record, world: Record, catalogue: Catalogue, word: int) -> None:
    """One tick under the control word `word`."""
    x, y, pitch = rover.x, rover.y, rover.pitch
    vx, vy, pitch_rate = rover.vx, rover.vy, rover.pitch_rate
    zone = world.zones[rover.zone]
    _work_controls(rover, zone, word)
    engine.work_gearbox(rover)
    engine.run_engine(rover)
    engine.exchange_heat(rover, world)

    _begin_forces(rover, zone)
    apply_body_effects(rover, world, zone, catalogue)
    body.float_hull(rover, world)
    thrust = engine.thrust_at_rest(rover)
    wheels.move_wheel(rover, rover.front, world, catalogue, thrust)
    wheels.move_wheel(rover, rover.rear, world, catalogue, thrust)
    body.spring_hull(rover, world)
    body.move_body(rover)
    body.bounce_hull(rover, world)
    blown_up = not _is_sound(rover, x)
    if blown_up:  # it stays where it last stood
        rover.x, rover.y, rover.pitch = x, y, pitch
        rover.vx = rover.vy = rover.pitch_rate = 0.0
    entered = zone_at(world, rover.x, rover.zone)
    if entered != rover.zone:
        rover.zone, rover.entry_tick, rover.buildup = entered, rover.tick + 1, 0.0
    _track_flight(rover, vy)
    spent = power.settle_battery(rover)
    wheels.leave_rut(rover, rover.front, world)
    wheels.leave_rut(rover, rover.rear, world)

    change_x, change_y = (rover.vx - vx) / TICK, (rover.vy - vy) / TICK
    rover.surge = change_x * rover.cos_pitch + change_y * rover.sin_pitch
    rover.heave = change_y * rover.cos_pitch - change_x * rover.sin_pitch
    rover.pitch_acceleration = (rover.pitch_rate - pitch_rate) / TICK
    rover.tick += 1
    rover.trial_ticks += 1
    rover.mark_ticks += 1
    if rover.x >= rover.mark + 0.5:
        rover.mark, rover.mark_ticks = rover.x, 0
    rover.reward = rover.x - x - rules.REWARD_PER_COST * spent
    if rover.ending == Ending.NONE:
        _judge(rover, blown_up)


@kernel
def _is_sound(rover: Record, x_before: float) -> bool:
    """A hazard too strong for a tick's step makes the motion grow without bound, or NaN."""
    sound = abs(rover.vx) < SPEED_LIMIT and abs(rover.vy) < SPEED_LIMIT
    sound = sound and abs(rover.pitch_rate) < SPIN_LIMIT and abs(rover.x - x_before) < STEP_LIMIT
    return bool(sound and abs(rover.temperature) < HEAT_LIMIT)


@kernel
def _work_controls(rover: Record, zone: Record, word: int) -> None:
    rover.pressed = word & ~rover.word
    rover.word = rover.controls = word
    power.work_lidar(rover, zone)
    power.work_panel(rover, zone)
    direction = -1.0 if holds(rover.controls, Control.REVERSE) else 1.0
    rover.throttle = direction if holds(rover.controls, Control.GAS) else 0.0


@kernel
def _begin_forces(rover: Record, zone: Record) -> None:
    rover.gravity = MARS_GRAVITY * zone.gravity
    rover.force_x, rover.force_y = zone.wind, -body.MASS * rover.gravity
    rover.torque = TILT_TORQUE if holds(rover.controls, Control.NOSE_UP) else 0.0
    rover.torque -= TILT_TORQUE if holds(rover.controls, Control.NOSE_DOWN) else 0.0
    rover.cost = rover.hull_impact = 0.0
    rover.hull_front = rover.hull_belly = rover.hull_rear = False


@kernel
def _track_flight(rover: Record, vy_before: float) -> None:
    scraped = rover.hull_front or rover.hull_belly or rover.hull_rear
    if scraped or rover.front.touching or rover.rear.touching:
        if rover.airborne_ticks >= SHORTEST_FLIGHT:
            rover.bad_landing = scraped or vy_before < -4.0 or abs(rover.pitch) > 0.55
        rover.has_landed, rover.airborne_ticks = True, 0
    elif rover.has_landed:  # the opening drop is no flight
        rover.airborne_ticks += 1


@kernel
def _judge(rover: Record, blown_up: bool) -> None:
    """Note the attempt's ending, if this tick brings one. It stands until the next reset."""
    if rover.x >= rules.FINISH_X:
        ending, reward = Ending.FINISH, FINISH_REWARD
    elif rover.bad_landing or blown_up:
        ending, reward = Ending.BAD_LANDING, CRASH_REWARD
    elif abs(rover.pitch) > 2.2:
        ending, reward = Ending.ROLLOVER, CRASH_REWARD
    elif rover.y <= -8.0:
        ending, reward = Ending.FALL, CRASH_REWARD
    elif rover.battery <= 0.0:
        ending, reward = Ending.BATTERY, 0.0
    elif rover.mark_ticks >= STUCK_TICKS:
        ending, reward = Ending.STUCK, CRASH_REWARD
    elif rover.trial_ticks >= rules.TRIAL_TICKS:
        ending, reward = Ending.TIME, 0.0
    else:
        return
    rover.ending = ending.value
    rover.reward += reward
