"""The height profile: built anew for each attempt, read by wheels and lidar, worn by ruts."""

import math

import numpy as np

from rover.sim.physics.course import uniform
from rover.sim.physics.kernel import (
    Record,
    Table,
    clip,
    kernel,
    saturate,
    smoothstep,
    wait_for_others,
)
from rover.sim.physics.state import NODE_SPACING, NODES, ZONES

LENGTH = NODES * NODE_SPACING
LAST_FEATURE = 1020.75  # m
LAST_POSITION = NODES - 1.001  # float32 would round a nearer one up to the last node
RUT_RADIUS = 0.36
WAVE_HEIGHTS = (0.45, 0.22, 0.10)
# A wave of any phase is a blend of a sine and a cosine, which spares a reset 12,288 of them.
_ANGLES = np.outer((0.13, 0.53, 1.37), np.arange(NODES) * NODE_SPACING)
WAVES = np.array((np.sin(_ANGLES), np.cos(_ANGLES)), "f4")  # too large for a GPU's constants


@kernel
def build_terrain(world: Record, part: Record, waves: Table) -> None:
    """Build one `PART`. A core's is the whole, and on a GPU many threads take one each."""
    heights, void = world.heights[part.first : part.stop], world.void[part.first : part.stop]
    for node in range(len(heights)):
        heights[node], void[node] = 0.0, False
    _add_waves(world, part, waves)
    for _ in range(world.steps):
        _add_step(world, part)
    for _ in range(world.craters):
        _add_crater(world, part)
    for _ in range(2):
        _smooth(world, part)
    for node in range(part.first, min(part.stop, 20)):
        world.heights[node] *= float(node) / 19.0
    for index in range(ZONES):
        zone = world.zones[index]
        if zone.surprise_strength > 0.0:
            _add_surprise(world, part, zone)
        if zone.liquid and zone.start < LENGTH:
            _dig_basin(world, part, zone)
        for gap in range(world.gap_count):
            if world.gaps[gap].zone == index:
                _cut_gap(world, part, world.gaps[gap])


@kernel
def _span(start: float, end: float) -> tuple[int, int]:
    """The nodes from `start` to `end`, in metres, as the first and the one after the last."""
    first = math.ceil(clip(start, 0.0, LENGTH) / NODE_SPACING)
    last = math.floor(clip(end, -1.0, LENGTH - NODE_SPACING) / NODE_SPACING)
    return int(first), int(last) + 1  # on a GPU they are floats


@kernel
def _nodes(part: Record, start: float, end: float) -> range:
    first, stop = _span(start, end)
    return range(max(first, part.first), min(stop, part.stop))


@kernel
def _x_of(node: int) -> float:
    return float(node) * NODE_SPACING


@kernel
def _add_waves(world: Record, part: Record, waves: Table) -> None:
    heights = world.heights[part.first : part.stop]
    for wave in range(3):
        phase, height = uniform(part, 0.0, 2.0 * math.pi), world.amplitude * WAVE_HEIGHTS[wave]
        along, across = height * math.cos(phase), height * math.sin(phase)
        sines, cosines = waves[0, wave, part.first :], waves[1, wave, part.first :]
        for node in range(len(heights)):
            heights[node] += along * sines[node] + across * cosines[node]


@kernel
def _add_step(world: Record, part: Record) -> None:
    start, width = uniform(part, 5.0, LAST_FEATURE), uniform(part, 0.6, 3.4)
    rise = uniform(part, -1.0, 1.0) * world.amplitude * (0.35 + world.roughness)
    for node in _nodes(part, start, start + width):
        world.heights[node] += rise * smoothstep((_x_of(node) - start) / width)
    beyond = world.heights[max(_span(start, start + width)[1], part.first) : part.stop]
    for node in range(len(beyond)):
        beyond[node] += np.float32(rise)


@kernel
def _add_crater(world: Record, part: Record) -> None:
    centre, radius = uniform(part, 7.0, LAST_FEATURE), uniform(part, 0.8, 3.3)
    depth = uniform(part, 0.25, 0.8) * world.amplitude
    for node in _nodes(part, centre - 1.45 * radius, centre + 1.45 * radius):
        radii = abs(_x_of(node) - centre) / radius
        if radii < 1.0:
            world.heights[node] -= depth * (1.0 + math.cos(math.pi * radii)) / 2.0
        else:
            world.heights[node] += 0.22 * depth * (1.45 - radii) / 0.45


@kernel
def _smooth(world: Record, part: Record) -> None:
    first, stop = max(part.first, 1), min(part.stop, NODES - 1)
    heights = world.heights[first:stop]
    wait_for_others()
    before, after = world.heights[first - 1], world.heights[stop]
    wait_for_others()
    for node in range(len(heights)):
        here, following = heights[node], heights[node + 1] if node + 1 < len(heights) else after
        heights[node] = 0.18 * before + 0.64 * here + 0.18 * following
        before = here


@kernel
def _add_surprise(world: Record, part: Record, zone: Record) -> None:
    for node in _nodes(part, zone.start, zone.end):
        x = _x_of(node)
        along = x - zone.start
        fade = (
            smoothstep(along / 3.0) * smoothstep((zone.end - x) / 3.0) * saturate((x - 5.0) / 4.0)
        )
        shape = _surprise_height(zone.surprise_shape, along, zone.surprise_phase)
        world.heights[node] += zone.surprise_strength * shape * fade


@kernel
def _surprise_height(shape: int, along: float, phase: float) -> float:
    if shape == 0:  # a chirp
        return 0.42 * math.sin(0.12 * along + 0.005 * along * along + phase)
    if shape == 1:  # terraces
        terrace = 0.34 * math.tanh(3.2 * math.sin(0.19 * along + phase))
        return terrace + 0.10 * math.sin(0.83 * along + 0.37 * phase)
    if shape == 2:  # humps
        return 0.62 * saturate(math.sin(0.31 * along + phase)) ** 4 - 0.10
    return -0.38 * abs(math.sin(0.105 * along + phase)) + 0.13 * math.sin(1.17 * along + phase)


@kernel
def _dig_basin(world: Record, part: Record, zone: Record) -> None:
    start, end = max(zone.start, 0.0), min(zone.end, LENGTH)
    wait_for_others()
    near, far = height_at(world, start), height_at(world, end)
    wait_for_others()
    zone.water_level = min(near, far)
    for node in _nodes(part, start, end):
        way = (_x_of(node) - start) / (end - start)
        dip = zone.basin_depth * math.sin(math.pi * way) ** 2
        world.heights[node] = near + (far - near) * way - dip


@kernel
def _cut_gap(world: Record, part: Record, gap: Record) -> None:
    foot = gap.start - gap.ramp_length
    for node in _nodes(part, foot, gap.start):
        way = (_x_of(node) - foot) / gap.ramp_length
        world.heights[node] += gap.ramp_height * way * way
    for node in _nodes(part, gap.start, gap.start + gap.width):
        world.void[node] = True


@kernel
def _cell(x: float) -> tuple[int, float]:
    """The node before `x`, and how far `x` lies toward the next."""
    position = clip(x / NODE_SPACING, 0.0, LAST_POSITION)
    node = int(position)
    # The mask proves to the compiler that it is >= 0.
    return node & (NODES - 1), position - float(node)


@kernel
def height_at(world: Record, x: float) -> float:
    node, part = _cell(x)
    return float(world.heights[node] + part * (world.heights[node + 1] - world.heights[node]))


@kernel
def highest_near(world: Record, x: float) -> float:
    """No ground within 1 m of `x` is higher than this."""
    first = min(max(_cell(x)[0] - 4, 0), NODES - 10)
    highest = world.heights[first]
    for offset in range(1, 10):
        height = world.heights[np.uint64(first + offset)]
        highest = height if height > highest else highest
    return float(highest)


@kernel
def is_solid(world: Record, x: float) -> bool:
    node, _ = _cell(x)
    return not (world.void[node] | world.void[node + 1])


@kernel
def depth_at(world: Record, x: float, y: float) -> float:
    """How far a point lies below solid ground. Negative above it, and far more so over a gap."""
    return height_at(world, x) - y if is_solid(world, x) else -math.inf


@kernel
def slope_at(world: Record, x: float) -> float:
    node, _ = _cell(x)
    return float(world.heights[node + 1] - world.heights[max(node - 1, 0)]) / (2.0 * NODE_SPACING)


@kernel
def tangent_at(world: Record, x: float) -> tuple[float, float]:
    """The ground's forward unit vector. Its normal is (-y, x)."""
    slope = slope_at(world, x)
    scale = 1.0 / math.sqrt(1.0 + slope * slope)
    return scale, slope * scale


@kernel
def wear_rut(world: Record, x: float, depth: float) -> None:
    for node in range(*_span(x - RUT_RADIUS, x + RUT_RADIUS)):
        world.heights[node] -= depth * (1.0 - abs(_x_of(node) - x) / RUT_RADIUS)
