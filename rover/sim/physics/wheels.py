"""Wheels: suspension, ground contact, traction and spin."""

import math

from rover.rules import Control
from rover.sim.biomes.known import ANCHORS, SAND
from rover.sim.physics.body import DAMPING, apply_force, apply_impulse, arm, velocity_at
from rover.sim.physics.catalogue import Catalogue
from rover.sim.physics.course import zone_at
from rover.sim.physics.engine import MAX_RPM, TOP_SPEED, holds
from rover.sim.physics.hazards import traction_factors, wheel_effects
from rover.sim.physics.kernel import Record, clip, kernel, saturate
from rover.sim.physics.state import TICK
from rover.sim.physics.terrain import depth_at, height_at, tangent_at, wear_rut

# A wheel's mass is 1, so forces on it are accelerations.
RADIUS = 0.24
MOUNT_OFFSET, MOUNT_HEIGHT = 0.65, -0.30
SHORTEST, REST_LENGTH, LONGEST = 0.18, 0.28, 0.36  # of the strut
PROBE_AHEAD, PROBE_BELOW = 0.1728, 0.16655  # a second point on the rim, which meets rises early
CONTACT_MARGIN = 0.018
SHARE_OF_MASS = 7.0  # traction never sees less than this much of the rover on a wheel
SHORE_BIOME, SHORE_CRAWL, SHORE_GRIP, SHORE_DEPTH = ANCHORS.index(SAND), SAND.crawl, 0.58, 0.08


@kernel
def move_wheel(
    rover: Record, wheel: Record, world: Record, catalogue: Catalogue, thrust: float
) -> None:
    """One tick of one wheel. `thrust` is the engine's, for both wheels at rest."""
    # The mount is read once, before the body moves, so the wheel trails it by a tick.
    wheel.arm_x, wheel.arm_y = arm(rover, wheel.mount_offset, MOUNT_HEIGHT)
    wheel.mount_x, wheel.mount_y = rover.x + wheel.arm_x, rover.y + wheel.arm_y
    wheel.mount_vx, wheel.mount_vy = velocity_at(rover, wheel.arm_x, wheel.arm_y)
    wetness, force_x, force_y = _water_force(rover, wheel, world)

    length, extending = _seat(rover, wheel)
    strut = _strut_force(length, extending)
    strut_x, strut_y = strut * rover.sin_pitch, -strut * rover.cos_pitch
    apply_force(rover, wheel.arm_x, wheel.arm_y, -strut_x, -strut_y)
    ground_x, ground_y = _meet_ground(rover, wheel, world, catalogue, thrust, wetness)

    wheel.vx = DAMPING * (wheel.vx + TICK * (force_x + strut_x + ground_x))
    wheel.vy = DAMPING * (wheel.vy + TICK * (force_y + strut_y + ground_y - rover.gravity))
    wheel.x += TICK * wheel.vx
    wheel.y += TICK * wheel.vy
    _seat(rover, wheel)
    _push_out(wheel, world)
    _seat(rover, wheel)
    _update_spin(rover, wheel, world)


@kernel
def _water_force(rover: Record, wheel: Record, world: Record) -> tuple[float, float, float]:
    zone = world.zones[zone_at(world, wheel.x, rover.zone)]
    if not zone.liquid:
        return 0.0, 0.0, 0.0
    wetness = saturate((zone.water_level - wheel.y + RADIUS) / (2.0 * RADIUS))
    drag = wetness * (0.55 + 0.85 * math.sqrt(wheel.vx * wheel.vx + wheel.vy * wheel.vy))
    return wetness, -drag * wheel.vx, 0.48 * rover.gravity * wetness - drag * wheel.vy


@kernel
def _seat(rover: Record, wheel: Record) -> tuple[float, float]:
    """Put the wheel back on its strut. Returns the strut's length and its rate of extension."""
    down_x, down_y = rover.sin_pitch, -rover.cos_pitch
    length = (wheel.x - wheel.mount_x) * down_x + (wheel.y - wheel.mount_y) * down_y
    extending = (wheel.vx - wheel.mount_vx) * down_x + (wheel.vy - wheel.mount_vy) * down_y
    if length < SHORTEST:
        length, extending = SHORTEST, max(extending, 0.0)
    elif length > LONGEST:
        length, extending = LONGEST, min(extending, 0.0)
    vx, vy = wheel.mount_vx + extending * down_x, wheel.mount_vy + extending * down_y
    apply_impulse(rover, wheel.arm_x, wheel.arm_y, wheel.vx - vx, wheel.vy - vy)
    wheel.x, wheel.y = wheel.mount_x + length * down_x, wheel.mount_y + length * down_y
    wheel.vx, wheel.vy = vx, vy
    return length, extending


@kernel
def _strut_force(length: float, extending: float) -> float:
    force = -360.0 * (length - REST_LENGTH) - 36.0 * extending
    if length < 0.225:
        force += 2400.0 * (0.225 - length) ** 2 + 70.0 * max(0.0, -extending)
    elif length > 0.315:
        force -= 1200.0 * (length - 0.315) ** 2 + 40.0 * max(0.0, extending)
    return force


@kernel
def _find_contact(rover: Record, wheel: Record, world: Record) -> None:
    direction = rover.throttle if rover.throttle != 0.0 else wheel.mount_vx
    probe_x = wheel.x + (PROBE_AHEAD if direction >= 0.0 else -PROBE_AHEAD)
    below = depth_at(world, wheel.x, wheel.y - RADIUS)
    ahead = depth_at(world, probe_x, wheel.y - PROBE_BELOW)
    wheel.touching = max(below, ahead) > -CONTACT_MARGIN
    wheel.penetration = max(below, ahead) if wheel.touching else 0.0
    wheel.contact_x = probe_x if ahead > below else wheel.x


@kernel
def _meet_ground(
    rover: Record, wheel: Record, world: Record, catalogue: Catalogue, thrust: float, wetness: float
) -> tuple[float, float]:
    """Apply traction and the biome's effects to the body. Returns the push on the wheel."""
    _find_contact(rover, wheel, world)
    if not wheel.touching:
        wheel.slip = wheel.load = 0.0
        return 0.0, 0.0
    tangent_x, tangent_y = tangent_at(world, wheel.contact_x)
    normal_x, normal_y = -tangent_y, tangent_x
    closing = clip(-(wheel.vx * normal_x + wheel.vy * normal_y), 0.0, 4.0)
    support = min(700.0, 1400.0 * clip(wheel.penetration, 0.0, 0.14) + 55.0 * closing)
    wheel.load = max(support, SHARE_OF_MASS * rover.gravity)

    zone = world.zones[zone_at(world, wheel.x, rover.zone)]
    biome, grip, crawl, drain_factor = zone.biome, zone.grip, zone.crawl, zone.drain_factor
    if zone.liquid:
        grip = 1.0 + (grip - 1.0) * wetness
        if zone.water_level - height_at(world, wheel.x) < SHORE_DEPTH:
            biome, grip, crawl, drain_factor = SHORE_BIOME, SHORE_GRIP, SHORE_CRAWL, 1.0
    mount_velocity = wheel.mount_vx * tangent_x + wheel.mount_vy * tangent_y
    traction = _traction(rover, wheel, thrust, mount_velocity, grip, crawl, 1.0)

    velocity = wheel.vx * tangent_x + wheel.vy * tangent_y
    sinkage, drag, suction, drain = wheel_effects(
        rover, wheel, world, zone, catalogue.biomes[biome], catalogue, velocity, wetness
    )
    wheel.penetration += TICK * sinkage
    rover.cost += drain * drain_factor
    along = traction - drag * velocity
    down = suction * wheel.load
    force_x, force_y = along * tangent_x - down * normal_x, along * tangent_y - down * normal_y
    apply_force(rover, wheel.arm_x, wheel.arm_y, force_x, force_y)
    if catalogue.biomes[biome].extended:
        # Apart from the sum above, whose rounding decides how the other biomes' trials go.
        hold, drive = traction_factors(catalogue.signals)
        altered = _traction(rover, wheel, thrust, mount_velocity, hold * grip, hold * crawl, drive)
        change = altered - traction
        apply_force(rover, wheel.arm_x, wheel.arm_y, change * tangent_x, change * tangent_y)
    return support * normal_x, support * normal_y


@kernel
def _traction(
    rover: Record,
    wheel: Record,
    thrust: float,
    velocity: float,
    grip: float,
    crawl: float,
    thrust_factor: float,
) -> float:
    """Drive and brake force along the ground. Thrust far exceeds grip, so gears cap speed."""
    headroom = saturate(1.0 - rover.throttle * velocity / TOP_SPEED[rover.gear])
    wanted = thrust * wheel.share * headroom
    limit = 1.2 * grip * wheel.load
    if rover.gear == 1 and abs(rover.vx) < 1.5 and rover.clutch > 0.5:
        limit = max(limit, SHARE_OF_MASS * rover.gravity * crawl)
    force = clip(wanted, -limit, limit)
    wheel.slip = abs(wanted - force) / (abs(wanted) + 1.0)
    force *= thrust_factor
    if holds(rover.controls, Control.BRAKE):
        force += clip(-20.0 * velocity, -1.8 * grip * wheel.load, 1.8 * grip * wheel.load)
    return force


@kernel
def _push_out(wheel: Record, world: Record) -> None:
    overlap = depth_at(world, wheel.x, wheel.y - RADIUS)
    if overlap > 0.0:
        wheel.touching, wheel.contact_x = True, wheel.x
        wheel.penetration = max(wheel.penetration, overlap)
        normal_y, rise = tangent_at(world, wheel.x)
        wheel.x -= rise * min(overlap, 0.08)
        wheel.y += normal_y * min(overlap, 0.08)
        sinking = min(0.0, wheel.vy * normal_y - wheel.vx * rise)
        wheel.vx += rise * sinking
        wheel.vy -= normal_y * sinking


@kernel
def _update_spin(rover: Record, wheel: Record, world: Record) -> None:
    """Spin is only a sensor: it moves nothing."""
    braking = holds(rover.controls, Control.BRAKE)
    powered = wheel.share > 0.0 and rover.gear > 0 and rover.running and rover.throttle != 0.0
    driven_speed = rover.rpm / MAX_RPM * TOP_SPEED[rover.gear] * rover.load_factor
    driven = -rover.throttle * driven_speed / RADIUS
    if wheel.touching:
        tangent_x, tangent_y = tangent_at(world, wheel.x)
        rolling = rover.vx * tangent_x + rover.vy * tangent_y
        if braking:
            wheel.spin = 0.0
        elif powered:
            wheel.spin = (wheel.slip - 1.0) * rolling / RADIUS + wheel.slip * driven
        else:
            wheel.spin = -rolling / RADIUS if abs(rolling) > 0.12 else 0.0
    elif powered:
        wheel.spin += 0.18 * (driven - wheel.spin)
    else:
        wheel.spin = 0.985 * (wheel.spin - (clip(wheel.spin, -1.0, 1.0) / 3.0 if braking else 0.0))


@kernel
def leave_rut(rover: Record, wheel: Record, world: Record) -> None:
    if wheel.touching:
        zone = world.zones[zone_at(world, wheel.contact_x, rover.zone)]
        if zone.rut > 0.0 and wheel.penetration > zone.rut_threshold:
            wear_rut(world, wheel.contact_x, zone.rut * wheel.penetration)


@kernel
def compression(rover: Record, wheel: Record) -> float:
    """From 0 at full extension to 1, measured from the body's present pose."""
    below_centre = (wheel.x - rover.x) * rover.sin_pitch - (wheel.y - rover.y) * rover.cos_pitch
    return saturate((LONGEST - below_centre - MOUNT_HEIGHT) / (LONGEST - SHORTEST))
