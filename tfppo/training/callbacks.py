"""Callbacks: the hooks into `PPO.learn`."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from tfppo.errors import UsageError

if TYPE_CHECKING:
    from tfppo.agent import PPO


class Callback:
    """Override the hooks that you need. Call `agent.stop()` to end learning after this update."""

    def on_start(self, agent: "PPO") -> None:
        """At the start of each `learn`."""

    def on_rollout(self, agent: "PPO") -> None:
        """After a collection and before its advantages: the time to write into the buffer."""

    def on_update(self, agent: "PPO", statistics: dict[str, float]) -> None:
        """After each update. Numbers added to `statistics` are logged."""

    def on_end(self, agent: "PPO") -> None:
        """When a `learn` has run to its end or was stopped, but not after an error or a signal."""


OnUpdate = Callable[["PPO", dict[str, float]], Any]
Callbacks = Callback | OnUpdate | Iterable[Callback | OnUpdate] | None


class _Function(Callback):
    """A plain function as `on_update`. It may also return False to stop."""

    def __init__(self, function: OnUpdate) -> None:
        self._function = function

    def on_update(self, agent: "PPO", statistics: dict[str, float]) -> None:
        result = self._function(agent, statistics)
        if result is False or result is np.False_:
            agent.stop()


def listed(callbacks: Callbacks) -> list[Callback]:
    if callbacks is None:
        return []
    given = list(callbacks) if isinstance(callbacks, Iterable) else [callbacks]
    for each in given:
        if isinstance(each, type) or not (isinstance(each, Callback) or callable(each)):
            raise UsageError(
                f"{each!r} is no callback. Pass an instance of a tfppo.Callback, or a function of "
                "(agent, statistics)."
            )
    return [each if isinstance(each, Callback) else _Function(each) for each in given]
