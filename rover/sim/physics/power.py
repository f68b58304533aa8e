"""The battery, and the two instruments on it: the lidar and the solar panel."""

from rover.rules import Control
from rover.sim.physics.engine import FUEL_FACTOR, holds
from rover.sim.physics.kernel import Record, clip, kernel, saturate
from rover.sim.physics.state import TICK

CAPACITY = 75.0
SCAN_TICKS = 119
WORKS_WHILE_CHARGING = int(Control.PANEL | Control.LIDAR)
FORCED_WHILE_CHARGING = int(Control.BRAKE | Control.CLUTCH)


@kernel
def work_lidar(rover: Record, zone: Record) -> None:
    airborne = rover.airborne_ticks > 0
    rover.scan_ticks = 0 if airborne else max(0, rover.scan_ticks - 1)
    rover.scan_cooldown = max(0, rover.scan_cooldown - 1)
    rover.scan_cost = 0.0
    ready = rover.scan_cooldown == 0 and not airborne and rover.battery >= zone.scan_cost
    if holds(rover.pressed, Control.LIDAR) and ready:
        rover.scan_ticks = rover.scan_cooldown = SCAN_TICKS
        rover.scan_cost, rover.scan_reach = zone.scan_cost, zone.scan_reach
    if rover.scan_ticks == 0:
        rover.scan_reach = 0.0


@kernel
def work_panel(rover: Record, zone: Record) -> None:
    rover.wants_charge ^= holds(rover.pressed, Control.PANEL)
    parked = abs(rover.vx) < 0.08 and abs(rover.vy) < 0.08 and abs(rover.pitch_rate) < 0.12
    if not rover.wants_charge:
        rover.panel = saturate(rover.panel - 2.0 * TICK)
    elif parked:
        rover.panel = saturate(rover.panel + TICK)
    rover.charging = rover.wants_charge and parked and rover.panel >= 0.999
    rover.solar_gain = zone.solar if rover.charging else 0.0
    rover.immobilised = rover.wants_charge or rover.panel > 0.001
    if rover.immobilised:
        rover.running = False
        rover.controls = (rover.controls & WORKS_WHILE_CHARGING) | FORCED_WHILE_CHARGING
        rover.pressed &= WORKS_WHILE_CHARGING


@kernel
def settle_battery(rover: Record) -> float:
    """Charge the tick's costs to the battery, and return them."""
    burning = abs(rover.throttle) * rover.clutch if rover.running else 0.0
    rover.fuel_rate = 0.18225 * burning * FUEL_FACTOR[rover.gear]
    rate = rover.cost + rover.fuel_rate + (0.15 if rover.heating else 0.0)
    spent = rover.scan_cost + (0.0 if rover.immobilised else TICK * rate)
    rover.battery = clip(rover.battery - spent + TICK * rover.solar_gain, 0.0, CAPACITY)
    return float(spent)
