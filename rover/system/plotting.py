"""Pictures that do not depend on the user's matplotlib settings. Importing this loads nothing."""

import base64
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from rover.system.errors import RoverError

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@contextmanager
def own_settings() -> Iterator[None]:
    """Matplotlib's defaults for a block or a decorated function, and the user's again after it.

    Import matplotlib, build figures and draw them inside it. Text is shown as it is written, `$`
    included, so a logarithmic axis needs a plain formatter for its ticks.
    """
    if "matplotlib" not in sys.modules:
        _import_matplotlib()
    from matplotlib import style

    with style.context(["default", {"text.parse_math": False}]):
        yield


def _import_matplotlib() -> None:
    """The import fails if `MPLBACKEND` names a backend that only the user's notebook has."""
    backend = os.environ.pop("MPLBACKEND", "")
    try:
        import matplotlib
    except UnicodeDecodeError as error:
        raise RoverError("matplotlib cannot start: its matplotlibrc is not UTF-8") from error
    finally:
        if backend:
            os.environ["MPLBACKEND"] = backend
    with suppress(ValueError):
        matplotlib.rcParams["backend"] = backend  # for the user's own plots, where it is valid


@own_settings()
def embed(figure: "Figure") -> str:
    """The figure as a PNG in a data URI, for the `src` of an image."""
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=120)
    return f"data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}"
