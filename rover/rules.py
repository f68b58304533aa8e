"""The contest's constants, stated once."""

from enum import IntFlag

FORMAT = "rover-gru-v1"
HIDDEN_SIZE = 128
EXTRA_INPUTS = 3  # the previous reward, whether an attempt has just ended, the elapsed fraction
SENSOR_CLIP = 10.0
VARIANCE_EPSILON = 1e-8
REWARD_SCALE = 10.0  # the network sees tanh(previous reward / REWARD_SCALE)

TICKS_PER_SECOND = 60
TICKS_PER_DECISION = 8
TRIAL_TICKS = 7200
REWARD_GAMMA = 0.9995  # per tick, within one decision
REWARD_PER_COST = 0.01  # a tick earns its metres, less this much of the battery that it spent
FRONTIER_BONUS = 2.0  # per metre added to the trial's record
START_X = 1.0
FINISH_X = 800.0

POLICY_NAME = "policy.safetensors"
MAX_POLICY_BYTES = 4 * 2**20
MAX_MAGNITUDE = 1e6
MIN_VARIANCE = 1e-8


class Control(IntFlag):
    """The bits of a tick's control word."""

    GAS = 1
    BRAKE = 2
    REVERSE = 4
    CLUTCH = 8
    NOSE_UP = 16
    NOSE_DOWN = 32
    SHIFT_UP = 64
    SHIFT_DOWN = 128
    DRIVE_MODE = 256
    IGNITION = 512
    PANEL = 1024
    LIDAR = 2048
    HEATER = 4096


# Sent on a decision's first tick alone.
ONE_SHOT = int(
    Control.SHIFT_UP
    | Control.SHIFT_DOWN
    | Control.DRIVE_MODE
    | Control.IGNITION
    | Control.PANEL
    | Control.LIDAR
)

# Edition 12: the control words that a policy chooses between, and the number of sensors.
DRIVING_MACROS = (0, 1, 2, 5, 72, 65, 81, 97, 136, 512, 17, 33, 2048, 256, 1024)
HEATER_MACROS = (4096, 4097, 4113, 4129)
MACROS = DRIVING_MACROS + HEATER_MACROS
OBS_DIM = 148


def tensor_shapes(obs_dim: int, action_dim: int) -> dict[str, tuple[int, ...]]:
    """Exactly what a weights file holds, whatever agent.py has become."""
    return {
        "encoder.0.weight": (HIDDEN_SIZE, obs_dim + action_dim + EXTRA_INPUTS),
        "encoder.0.bias": (HIDDEN_SIZE,),
        "gru.weight_ih": (3 * HIDDEN_SIZE, HIDDEN_SIZE),
        "gru.weight_hh": (3 * HIDDEN_SIZE, HIDDEN_SIZE),
        "gru.bias_ih": (3 * HIDDEN_SIZE,),
        "gru.bias_hh": (3 * HIDDEN_SIZE,),
        "actor.weight": (action_dim, HIDDEN_SIZE),
        "actor.bias": (action_dim,),
        "critic.weight": (1, HIDDEN_SIZE),
        "critic.bias": (1,),
        "rms.mean": (obs_dim,),
        "rms.var": (obs_dim,),
    }
