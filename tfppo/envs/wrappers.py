"""Which wrappers an export's caller must apply, and which ones tfppo's normalisers replace."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from gymnasium import wrappers

from tfppo.errors import UsageError

_PARTS = frozenset({"Observation", "Action", "Reward"})
#: Gymnasium's classes that pass observations, actions and rewards on unchanged.
_PASSIVE = (
    *("Env", "VectorEnv", "Wrapper", "VectorWrapper", "TimeLimit", "OrderEnforcing", "Autoreset"),
    *("PassiveEnvChecker", "Record", "HumanRendering", "RenderCollection", "DictInfoToList"),
)
#: These only rearrange observations, which may as well be normalised afterwards.
_REARRANGING = ("FrameStackObservation", "FlattenObservation", "ReshapeObservation")
_SETTINGS = {"Observation": "normalize_observations", "Reward": "normalize_rewards"}


def to_apply(kinds: Iterable[type]) -> tuple[str, ...]:
    """The names of those wrapper classes that may change observations or actions."""
    return tuple(kind.__name__ for kind in kinds if _changes(kind) - {"Reward"})


def may_change_rewards(layers: Iterable[Any]) -> bool:
    return any("Reward" in _changes(type(layer)) for layer in layers)


def in_effect(layers: Iterable[Any]) -> list[type]:
    """The classes of the wrappers that `replace_normalizers` has not switched off."""
    return [type(layer) for layer in layers if "_replaced_by" not in vars(layer)]


def replace_normalizers(layers: Sequence[Any]) -> dict[str, bool]:
    """Switches Gymnasium's normalisers off, and returns the settings that take their place.

    Their statistics would reach neither checkpoints, evaluations nor exports. `layers` are an
    environment's wrappers, innermost first. A normaliser that is frozen is left alone.
    """
    replaced: list[tuple[Any, str]] = []
    for layer in layers:
        name, before = type(layer).__name__, {part for _, part in replaced}
        for part in _changes(type(layer)) & _SETTINGS.keys():
            kinds = tuple(getattr(x, f"Normalize{part}") for x in (wrappers, wrappers.vector))
            learns = isinstance(layer, kinds) and layer.update_running_mean
            if (learns and type(layer) in kinds) or (part in before and _clips(layer, part)):
                replaced.append((layer, part))
            elif learns or (part in before and name not in _REARRANGING):
                problem = f"{name} builds on it. Remove Normalize{part}, or apply it last"
                raise irreplaceable(part, problem)
    for layer, part in replaced:
        layer.step, layer.reset = layer.env.step, layer.env.reset
        layer._replaced_by = _SETTINGS[part]
        if part == "Observation" and not hasattr(layer, "obs_rms"):  # The clipped bounds go too.
            layer.observation_space = layer.env.observation_space
    return {_SETTINGS[part]: True for _, part in replaced}


def irreplaceable(part: str, problem: str) -> UsageError:
    return UsageError(
        f"The statistics of Gymnasium's Normalize{part} are neither saved nor exported, and "
        f"tfppo's normaliser cannot take its place: {problem}. `{_SETTINGS[part]}=True` does "
        "its work."
    )


def _changes(kind: type) -> frozenset[str]:
    """What a class of wrapper may change. Gymnasium's own say that in their names."""
    parts: frozenset[str] = frozenset()
    for base in kind.__mro__:
        package, name = base.__module__.partition(".")[0], base.__name__
        if package == "pettingzoo" or vars(base).keys().isdisjoint({"step", "reset", "observe"}):
            continue
        if package != "gymnasium":
            return _PARTS
        if not name.startswith(_PASSIVE):
            parts |= {part for part in _PARTS if part in name} or _PARTS
    return parts


def _clips(layer: Any, part: str) -> bool:
    """Whether a wrapper only clips at ±10, as tfppo's normalisers do."""
    apply = getattr(layer, part.lower(), None) or getattr(layer, f"{part.lower()}s", None)
    rewards = (layer.num_envs,) if hasattr(layer, "num_envs") else ()
    shape = rewards if part == "Reward" else layer.env.observation_space.shape
    for value in (-50.0, -9.5, 0.25, 9.5, 50.0):
        given = np.full(shape, value)
        if not (apply and np.array_equal(apply(given.copy()), given.clip(-10, 10))):
            return False
    return True
