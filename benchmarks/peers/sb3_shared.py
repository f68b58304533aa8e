"""RecurrentPPO at its fastest: one LSTM for both actor and critic."""

from functools import partial

from benchmarks.peers import sb3

train = partial(sb3.train, shared=True)
