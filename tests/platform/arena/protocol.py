import numpy as np
from mars_rover_env import FAULT
from safetensors.numpy import save_file

from arena.faults import misbehave


def export(path, model, rms):
    assert type(path) is str
    assert rms.mean.dtype == rms.var.dtype == np.float64
    assert model.initial(1, "cpu").shape == (1, model.hidden_size)
    misbehave("export")
    if FAULT == "export_raises":
        raise TypeError("export() takes 2 positional arguments but 3 were given")
    arrays = {name: tensor.numpy() for name, tensor in model.state_dict().items()}
    dtype = np.float64 if FAULT == "export_invalid" else np.float32
    arrays |= {"rms.mean": rms.mean.astype(dtype), "rms.var": rms.var.astype(dtype)}
    save_file(arrays, path, {"writer": "arena"})


if FAULT == "export_absent":
    del export
if FAULT == "onnx_only":
    export_onnx = export
    del export
