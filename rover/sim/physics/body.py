"""The chassis: a rigid box that floats, scrapes and bounces."""

import math

from rover.sim.physics.course import zone_at
from rover.sim.physics.kernel import Record, kernel, saturate
from rover.sim.physics.state import TICK
from rover.sim.physics.terrain import depth_at, highest_near, tangent_at

MASS = 12.0
INERTIA = 4.0
HALF_LENGTH, HALF_HEIGHT = 0.9, 0.25
DAMPING, PITCH_DAMPING = 0.99, 0.98  # per tick; this is what limits top speed
# The hull's corners and the middles of its edges, in body axes.
HULL = tuple(
    (along * HALF_LENGTH, up * HALF_HEIGHT)
    for up in (-1, 0, 1)
    for along in (-1, 0, 1)
    if along or up
)
FLOATS = (-0.648, 0.0, 0.648)  # where water meets the belly


@kernel
def arm(rover: Record, along: float, up: float) -> tuple[float, float]:
    """From the body's centre to a point given in body axes, in world axes."""
    return (
        along * rover.cos_pitch - up * rover.sin_pitch,
        along * rover.sin_pitch + up * rover.cos_pitch,
    )


@kernel
def velocity_at(rover: Record, arm_x: float, arm_y: float) -> tuple[float, float]:
    return rover.vx - rover.pitch_rate * arm_y, rover.vy + rover.pitch_rate * arm_x


@kernel
def apply_force(rover: Record, arm_x: float, arm_y: float, x: float, y: float) -> None:
    rover.force_x += x
    rover.force_y += y
    rover.torque += arm_x * y - arm_y * x


@kernel
def apply_impulse(rover: Record, arm_x: float, arm_y: float, x: float, y: float) -> None:
    rover.vx += x / MASS
    rover.vy += y / MASS
    rover.pitch_rate += (arm_x * y - arm_y * x) / INERTIA


@kernel
def float_hull(rover: Record, world: Record) -> None:
    for along in FLOATS:
        arm_x, arm_y = arm(rover, along, -HALF_HEIGHT)
        zone = world.zones[zone_at(world, rover.x + arm_x, rover.zone)]
        if zone.liquid:
            wetness = saturate((zone.water_level - rover.y - arm_y) / 0.5)
            vx, vy = velocity_at(rover, arm_x, arm_y)
            speed = math.sqrt(vx * vx + vy * vy)
            drag = 4.0 * wetness * (0.32 + 0.52 * speed)
            apply_force(rover, arm_x, arm_y, -drag * vx, 2.96 * rover.gravity * wetness - drag * vy)
            rover.cost += 0.006 * wetness * speed * speed


@kernel
def _note_hit(rover: Record, along: float, impulse: float) -> None:
    rover.hull_front |= along > 0.0
    rover.hull_belly |= along == 0.0
    rover.hull_rear |= along < 0.0
    rover.hull_impact = max(rover.hull_impact, impulse)


@kernel
def _is_clear(rover: Record, world: Record) -> bool:
    """Whether the whole hull is above all the ground near it, as it nearly always is."""
    reach = HALF_LENGTH * abs(rover.sin_pitch) + HALF_HEIGHT * abs(rover.cos_pitch)
    return bool(rover.y - reach > highest_near(world, rover.x))


@kernel
def _deepest_point(rover: Record, world: Record) -> tuple[float, float, float]:
    """The depth and body coordinates of the hull's most buried point; depth 0 if none is."""
    deepest = (0.0, 0.0, 0.0)
    for along, up in HULL:
        arm_x, arm_y = arm(rover, along, up)
        depth = depth_at(world, rover.x + arm_x, rover.y + arm_y)
        if depth > deepest[0]:
            deepest = (depth, along, up)
    return deepest


@kernel
def spring_hull(rover: Record, world: Record) -> None:
    """Push every buried point of the hull out along the ground's normal."""
    if _is_clear(rover, world):
        return
    for along, up in HULL:
        arm_x, arm_y = arm(rover, along, up)
        depth = depth_at(world, rover.x + arm_x, rover.y + arm_y)
        if depth > 0.0:
            normal_y, rise = tangent_at(world, rover.x + arm_x)
            vx, vy = velocity_at(rover, arm_x, arm_y)
            force = max(0.0, 3000.0 * depth - 120.0 * (vy * normal_y - vx * rise))
            apply_force(rover, arm_x, arm_y, -force * rise, force * normal_y)
            _note_hit(rover, along, force * TICK)


@kernel
def move_body(rover: Record) -> None:
    damping = DAMPING
    if rover.immobilised:
        damping *= 0.84
        rover.pitch_rate *= 0.80
    rover.vx = damping * (rover.vx + TICK * rover.force_x / MASS)
    rover.vy = damping * (rover.vy + TICK * rover.force_y / MASS)
    rover.pitch_rate = PITCH_DAMPING * (rover.pitch_rate + TICK * rover.torque / INERTIA)
    rover.x += TICK * rover.vx
    rover.y += TICK * rover.vy
    rover.pitch += TICK * rover.pitch_rate
    rover.cos_pitch, rover.sin_pitch = math.cos(rover.pitch), math.sin(rover.pitch)


@kernel
def _stopping_impulse(rover: Record, arm_x: float, arm_y: float, x: float, y: float) -> float:
    """The impulse along the unit vector (x, y) that stops a point's motion along it."""
    vx, vy = velocity_at(rover, arm_x, arm_y)
    leverage = arm_x * y - arm_y * x
    return -(vx * x + vy * y) / (1.0 / MASS + leverage * leverage / INERTIA)


@kernel
def bounce_hull(rover: Record, world: Record) -> None:
    """Lift the moved hull out of the ground, with a slight bounce and with friction."""
    if _is_clear(rover, world):
        return
    for _ in range(4):
        depth, along, up = _deepest_point(rover, world)
        if depth <= 0.0:
            return
        arm_x, arm_y = arm(rover, along, up)
        tangent_x, tangent_y = tangent_at(world, rover.x + arm_x)
        normal_x, normal_y = -tangent_y, tangent_x
        rover.x += normal_x * (depth + 0.001)
        rover.y += normal_y * (depth + 0.001)
        bounce = max(0.0, 1.03 * _stopping_impulse(rover, arm_x, arm_y, normal_x, normal_y))
        apply_impulse(rover, arm_x, arm_y, bounce * normal_x, bounce * normal_y)
        limit = 0.72 * max(bounce, MASS * rover.gravity * TICK)
        friction = _stopping_impulse(rover, arm_x, arm_y, tangent_x, tangent_y)
        friction = min(max(friction, -limit), limit)
        apply_impulse(rover, arm_x, arm_y, friction * tangent_x, friction * tangent_y)
        _note_hit(rover, along, bounce)
