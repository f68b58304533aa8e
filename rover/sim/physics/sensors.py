"""The observation: which slot holds what."""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from rover import rules
from rover.sim.physics.engine import COLDEST_START, FUEL_FACTOR, MAX_RPM, TOP_GEAR
from rover.sim.physics.kernel import Record, clip, kernel, saturate
from rover.sim.physics.power import CAPACITY
from rover.sim.physics.state import TICK
from rover.sim.physics.terrain import height_at, is_solid, slope_at
from rover.sim.physics.wheels import compression

PROFILE_DISTANCES = np.concatenate((np.arange(1, 13) * 0.5, 6.0 + np.arange(1, 13) * 1.5))
SURVEY_DISTANCES = np.arange(1, 9) * 3.0


class Sensor(IntEnum):
    """Where each sensor, or block of sensors, begins. Slots not named are always 0."""

    X = 0
    Y = 1
    VX = 2
    VY = 3
    PITCH = 4
    PITCH_RATE = 5
    BATTERY = 6
    FRONT_WHEEL = 8  # touching, slip, load
    REAR_WHEEL = 11
    LIDAR_HEIGHTS = 32  # at PROFILE_DISTANCES
    LIDAR_SLOPES = 56
    LIDAR_SURVEY = 80  # flatness, height and roughness at each of SURVEY_DISTANCES
    GEAR = 104
    LOAD_FACTOR = 105
    FUEL_FACTOR = 106
    RPM = 107
    DRIVE_MODE = 108
    ENGINE_STOPPED = 109
    CLUTCH = 110
    TEMPERATURE = 111
    HEATER = 112
    AMBIENT = 113
    OVERHEATED = 114
    TOO_COLD = 115
    PANEL = 116
    CHARGING = 117
    SOLAR_GAIN = 118
    SCANNING = 119
    SCAN_COOLDOWN = 120
    SCAN_REACH = 121
    CONTROL_WORD = 122
    REWARD = 123
    SOLAR_RATE = 124
    ACCELERATION = 125  # forward, up, pitch
    HULL_IMPACT = 128
    HULL_CONTACT = 129  # front, belly, rear
    SPIN = 132  # front, rear
    COMPRESSION = 140  # front, rear


@kernel
def observe(rover: Record, world: Record, obs: NDArray[np.float32]) -> None:
    for slot in range(rules.OBS_DIM):
        obs[slot] = 0.0
    obs[Sensor.X.value] = rover.x / rules.FINISH_X
    obs[Sensor.Y.value] = rover.y / 10.0
    obs[Sensor.VX.value] = rover.vx / 20.0
    obs[Sensor.VY.value] = rover.vy / 20.0
    obs[Sensor.PITCH.value] = rover.pitch
    obs[Sensor.PITCH_RATE.value] = rover.pitch_rate / 10.0
    obs[Sensor.BATTERY.value] = rover.battery / CAPACITY
    _observe_wheel(rover, rover.front, Sensor.FRONT_WHEEL.value, False, obs)
    _observe_wheel(rover, rover.rear, Sensor.REAR_WHEEL.value, True, obs)
    _observe_engine(rover, obs)

    obs[Sensor.PANEL.value] = rover.panel
    obs[Sensor.CHARGING.value] = rover.charging
    obs[Sensor.SOLAR_GAIN.value] = rover.solar_gain / 3.0
    obs[Sensor.SOLAR_RATE.value] = world.zones[rover.zone].solar / 3.0
    obs[Sensor.SCAN_COOLDOWN.value] = float(rover.scan_cooldown) * TICK
    obs[Sensor.SCAN_REACH.value] = rover.scan_reach / 24.0
    if rover.scan_ticks > 0 and rover.airborne_ticks == 0:
        obs[Sensor.SCANNING.value] = 1.0
        _scan(rover, world, obs)

    obs[Sensor.CONTROL_WORD.value] = float(rover.word) / 8191.0
    obs[Sensor.REWARD.value] = rover.reward / 100.0
    obs[Sensor.ACCELERATION.value] = clip(rover.surge / 20.0, -4.0, 4.0)
    obs[Sensor.ACCELERATION.value + 1] = clip(rover.heave / 20.0, -4.0, 4.0)
    obs[Sensor.ACCELERATION.value + 2] = clip(rover.pitch_acceleration / 20.0, -4.0, 4.0)
    obs[Sensor.HULL_IMPACT.value] = min(rover.hull_impact / 120.0, 4.0)
    obs[Sensor.HULL_CONTACT.value] = rover.hull_front
    obs[Sensor.HULL_CONTACT.value + 1] = rover.hull_belly
    obs[Sensor.HULL_CONTACT.value + 2] = rover.hull_rear


@kernel
def _observe_wheel(
    rover: Record, wheel: Record, first: int, is_rear: bool, obs: NDArray[np.float32]
) -> None:
    obs[first], obs[first + 1], obs[first + 2] = wheel.touching, wheel.slip, wheel.load / 200.0
    obs[Sensor.SPIN.value + is_rear] = clip(wheel.spin / 60.0, -4.0, 4.0)
    obs[Sensor.COMPRESSION.value + is_rear] = compression(rover, wheel)


@kernel
def _observe_engine(rover: Record, obs: NDArray[np.float32]) -> None:
    obs[Sensor.GEAR.value] = float(rover.gear) / float(TOP_GEAR)
    obs[Sensor.LOAD_FACTOR.value] = rover.load_factor
    obs[Sensor.FUEL_FACTOR.value] = FUEL_FACTOR[rover.gear] / FUEL_FACTOR[TOP_GEAR]
    obs[Sensor.RPM.value] = rover.rpm / MAX_RPM
    obs[Sensor.DRIVE_MODE.value] = float(rover.drive_mode) / 2.0
    obs[Sensor.ENGINE_STOPPED.value] = not rover.running
    obs[Sensor.CLUTCH.value] = rover.clutch
    obs[Sensor.TEMPERATURE.value] = rover.temperature / 120.0
    obs[Sensor.HEATER.value] = rover.heating
    obs[Sensor.AMBIENT.value] = rover.ambient / 120.0
    obs[Sensor.OVERHEATED.value] = rover.overheated
    obs[Sensor.TOO_COLD.value] = not rover.running and rover.temperature < COLDEST_START


@kernel
def _scan(rover: Record, world: Record, obs: NDArray[np.float32]) -> None:
    for index in range(len(PROFILE_DISTANCES)):
        if PROFILE_DISTANCES[index] > rover.scan_reach:
            break
        x = rover.x + PROFILE_DISTANCES[index]
        if is_solid(world, x):
            obs[Sensor.LIDAR_HEIGHTS.value + index] = height_at(world, x) - rover.y
            obs[Sensor.LIDAR_SLOPES.value + index] = slope_at(world, x)
    for index in range(len(SURVEY_DISTANCES)):
        if SURVEY_DISTANCES[index] > rover.scan_reach:
            break
        x, first = rover.x + SURVEY_DISTANCES[index], Sensor.LIDAR_SURVEY.value + 3 * index
        if not is_solid(world, x):
            obs[first + 1] = -1.0
            continue
        obs[first] = 1.0 / (1.0 + abs(slope_at(world, x)))
        obs[first + 1] = clip((height_at(world, x) - rover.y) / 10.0, -1.0, 1.0)
        if is_solid(world, x - 0.25) and is_solid(world, x + 0.25):
            obs[first + 2] = saturate(abs(slope_at(world, x + 0.25) - slope_at(world, x - 0.25)))
