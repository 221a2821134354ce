"""Ridgeline compiles a model into the fastest engine within the error that you accept."""

from ridgeline import ops, ort
from ridgeline._callbacks import Progress
from ridgeline._compile import build, compare, refit, tune
from ridgeline._core import Error, InputError, load_plugin
from ridgeline._engine import Engine, GuardCounts
from ridgeline._jobs import NoEligibleRoute
from ridgeline._ports import Port
from ridgeline._state import State, StateTensor
from ridgeline._study import Study, Trial
from ridgeline.ops import find, rank

__all__ = [
    "Engine",
    "Error",
    "GuardCounts",
    "InputError",
    "NoEligibleRoute",
    "Port",
    "Progress",
    "State",
    "StateTensor",
    "Study",
    "Trial",
    "build",
    "compare",
    "find",
    "load_plugin",
    "ops",
    "ort",
    "rank",
    "refit",
    "tune",
]
