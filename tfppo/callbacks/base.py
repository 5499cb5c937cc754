"""The hooks into `PPO.learn`."""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from tfppo.logs.counters import Statistics

#: The `tfppo.PPO` that is learning. That class builds on this module, so it cannot be named here.
Agent: TypeAlias = Any


class Callback:
    """Override the hooks that you need. Call `agent.stop()` to end learning after this update."""

    def __new__(cls, *arguments: object, **keywords: object) -> "Callback":
        callback = super().__new__(cls)
        # Only one that was made without arguments can be made again from its class's name.
        vars(callback)["_made_without_arguments"] = not (arguments or keywords)
        return callback

    def on_start(self, agent: Agent) -> None:
        """At the start of each `learn`."""

    def on_rollout(self, agent: Agent) -> None:
        """After a collection and before its advantages: the time to write into the buffer."""

    def on_update(self, agent: Agent, statistics: Statistics) -> None:
        """After each update. Numbers added to `statistics` are logged."""

    def on_end(self, agent: Agent) -> None:
        """When a `learn` has run to its end or was stopped, but not after an error or a signal."""

    def on_interrupt(self, agent: Agent) -> None:
        """When a signal or a failing environment ends a `learn`. The agent can still be saved."""

    def on_exit(self, agent: Agent) -> None:
        """Last of all, however a `learn` ended: the time to close what `on_start` opened."""

    def get_state(self) -> object:
        """What a checkpoint is to keep: numbers, text and arrays, in any lists and dicts."""
        return None

    def set_state(self, state: Any) -> None:
        """Takes what `get_state` gave, before the `on_start` of a loaded or resumed run."""


#: A function stands for `on_update`, and text for the `module:callable` that it names.
CallbackLike: TypeAlias = Callback | Callable[[Agent, Statistics], object] | str
Callbacks: TypeAlias = CallbackLike | Iterable[CallbackLike] | None
