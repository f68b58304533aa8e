"""What a world keeps for a whole trial: its zones, their parameters, surprises and gaps."""

import math

import numpy as np

from rover.sim.biomes.known import ANCHORS
from rover.sim.physics.kernel import Record, Table, kernel
from rover.sim.physics.state import ZONES

MIXED = -1  # in place of a biome's index: an ordinary course of 14 zones
FAR = 1e9  # m; where the last zone ends
ANCHOR_COUNT = len(ANCHORS)
GAP_SPACING = 25.0
SLASH, ZERO = b"/0"


@kernel
def seed_random(world: Record, seed: int, attempt: int) -> None:
    """Start the stream at `worlds.attempt_seed(seed, attempt)`, which a GPU cannot ask for."""
    if attempt:
        checksum = _add_digits(_add_byte(_add_digits(0xFFFFFFFF, seed), SLASH), attempt)
        seed = (checksum ^ 0xFFFFFFFF) >> 1
    world.random_state = np.uint64(seed)


@kernel
def _add_digits(checksum: int, number: int) -> int:
    power = 1
    while power <= number // 10:
        power *= 10
    while power:
        checksum, power = _add_byte(checksum, ZERO + number // power % 10), power // 10
    return checksum


@kernel
def _add_byte(checksum: int, byte: int) -> int:
    """CRC-32."""
    checksum ^= byte
    for _ in range(8):
        checksum = (checksum >> 1) ^ (0xEDB88320 * (checksum & 1))
    return checksum


@kernel
def uniform(world: Record, low: float, high: float) -> float:
    """A draw from the world's own SplitMix64 stream, so that slots cannot disturb each other."""
    world.random_state += np.uint64(0x9E3779B97F4A7C15)
    bits = world.random_state
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    return low + (high - low) * float(bits >> np.uint64(11)) * 2.0**-53


@kernel
def _draw(world: Record, bounds: Table) -> float:
    return uniform(world, bounds[0], bounds[1])


@kernel
def draw_course(world: Record, biomes: Table, pool: Table, only_biome: int) -> None:
    """`pool` holds the indices of the biomes that lie between the anchors."""
    world.amplitude, world.roughness, world.craters, world.steps = 0.6, 0.45, 22, 20
    world.gap_count = 0
    if only_biome != MIXED:
        _scale_relief(world, biomes[only_biome].relief)
    start = -8.0 if only_biome == MIXED else -FAR
    for index in range(ZONES):
        zone = world.zones[index]
        zone.start, zone.spent, zone.exits, zone.failures = start, 0.0, 0, 0
        if only_biome == MIXED:
            zone.end = start + uniform(world, 30.0, 70.0) if index < ZONES - 1 else FAR
            zone.biome = _pick_biome(world, pool, index)
            _draw_surprise(world, zone)
        else:
            zone.end, zone.biome, zone.surprise_strength = FAR, only_biome, 0.0
        biome = biomes[zone.biome]
        _draw_parameters(world, zone, biome)
        if biome.ledges:
            _draw_gaps(world, index)
        start = zone.end


@kernel
def _scale_relief(world: Record, relief: Table) -> None:
    world.amplitude *= uniform(world, relief[0, 0], relief[0, 1])
    world.roughness *= uniform(world, relief[1, 0], relief[1, 1])
    world.craters = int(float(world.craters) * uniform(world, relief[2, 0], relief[2, 1]) + 0.5)
    world.steps = int(float(world.steps) * uniform(world, relief[3, 0], relief[3, 1]) + 0.5)


@kernel
def _pick_biome(world: Record, pool: Table, index: int) -> int:
    """Every third zone is an anchor. No biome returns until its pool has been used up."""
    is_anchor = index % 3 == 0
    choices = ANCHOR_COUNT if is_anchor else len(pool)
    while True:
        lot = min(int(uniform(world, 0.0, float(choices))), choices - 1)  # float32 may round up
        biome = lot if is_anchor else pool[lot]
        drawn, uses = 0, 0
        for earlier in range(index):
            if (earlier % 3 == 0) == is_anchor:
                drawn += 1
                uses += world.zones[earlier].biome == biome
        if uses <= drawn // choices:
            return biome


@kernel
def _draw_surprise(world: Record, zone: Record) -> None:
    present = uniform(world, 0.0, 1.0) < 0.22
    zone.surprise_strength = uniform(world, 0.75, 1.25) if present else 0.0
    zone.surprise_phase = uniform(world, 0.0, 2.0 * math.pi)
    zone.surprise_shape = int(uniform(world, 0.0, 4.0))


@kernel
def _draw_parameters(world: Record, zone: Record, biome: Record) -> None:
    zone.grip = _draw(world, biome.grip)
    zone.gravity = _draw(world, biome.gravity)
    zone.ambient = _draw(world, biome.ambient)
    zone.transfer = _draw(world, biome.transfer)
    zone.solar = _draw(world, biome.solar)
    zone.drain_factor = _draw(world, biome.drain_factor)
    zone.wind = _draw(world, biome.wind)
    zone.viscosity = _draw(world, biome.viscosity)
    zone.sink = _draw(world, biome.sink)
    zone.crawl = _draw(world, biome.crawl)
    zone.scan_cost = _draw(world, biome.scan_cost)
    zone.scan_reach = _draw(world, biome.scan_reach)
    softness = biome.rut_per_sink * zone.sink + biome.rut_per_viscosity * zone.viscosity
    zone.rut = _draw(world, biome.rut) + softness
    zone.rut_threshold = biome.rut_threshold
    zone.liquid = biome.liquid
    zone.basin_depth = uniform(world, 0.65, 1.5)


@kernel
def _draw_gaps(world: Record, index: int) -> None:
    zone = world.zones[index]
    width = uniform(world, 2.6, 2.8)
    start = max(zone.start, 18.0)
    while start < min(796.0, zone.end - 4.0) and world.gap_count < len(world.gaps):
        gap = world.gaps[world.gap_count]
        world.gap_count += 1
        gap.zone, gap.start = index, start
        if uniform(world, 0.0, 1.0) < 0.34:
            gap.width, gap.ramp_length, gap.ramp_height = width * 1.65, 1.96, 0.864
        else:
            gap.width = width * uniform(world, 0.9, 1.25)
            gap.ramp_length, gap.ramp_height = 2.8 * uniform(world, 1.0, 1.2), 0.72
        start += GAP_SPACING


@kernel
def zone_at(world: Record, x: float, near: int) -> int:
    """The index of the zone that holds `x`, searched for outward from zone `near`."""
    while near > 0 and x < world.zones[near].start:
        near -= 1
    while near < ZONES - 1 and x >= world.zones[near].end:
        near += 1
    return near
