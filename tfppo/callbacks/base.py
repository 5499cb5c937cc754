"""Callbacks: the hooks into `PPO.learn`, and the keeping of their state with the run."""

import inspect
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from tfppo.aliases import StoredDict, UserValue
from tfppo.config.imports import PYTHON_OBJECT, label, load, name_of, required_parameters
from tfppo.errors import UsageError, brief
from tfppo.logs.counters import Statistics
from tfppo.storage import plain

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

    def on_exit(self, agent: Agent) -> None:
        """Last of all, however a `learn` ended: the time to close what `on_start` opened."""

    def get_state(self) -> object:
        """What a checkpoint is to keep: numbers, text and arrays, in any lists and dicts."""
        return None

    def set_state(self, state: UserValue) -> None:
        """Takes what `get_state` gave, before the `on_start` of a loaded or resumed run."""


OnUpdate: TypeAlias = Callable[[Agent, Statistics], object]
CallbackLike: TypeAlias = Callback | OnUpdate | str
Callbacks: TypeAlias = CallbackLike | Iterable[CallbackLike] | None


class _Function(Callback):
    """A plain function as `on_update`. It may also return False to stop."""

    def __init__(self, function: OnUpdate) -> None:
        self.function = function

    def on_update(self, agent: Agent, statistics: Statistics) -> None:
        result = self.function(agent, statistics)
        if result is False or result is np.False_:
            agent.stop()


def listed(callbacks: Callbacks) -> list[CallbackLike]:
    if callbacks is None:
        return []
    alone = isinstance(callbacks, str | Callback) or not isinstance(callbacks, Iterable)
    return [callbacks] if alone else list(callbacks)  # type: ignore[arg-type, list-item]


class UserCallbacks:
    """An agent's own callbacks, those of the current `learn`, and the states that await theirs."""

    def __init__(self, sources: Sequence[object]) -> None:
        self._own = list(map(_make, sources))
        self.active = self._own
        names = map(_importable_name, sources, self._own)
        #: Those that a resumed run can make again.
        self.importable = [name for name in names if name != PYTHON_OBJECT]
        #: From a checkpoint: the `name` and any `state` of callbacks that are not here yet.
        self._waiting: list[StoredDict] = []
        self._warned = False

    def begin(self, sources: Sequence[object]) -> None:
        """Adds callbacks for one `learn`."""
        self.active = [*self._own, *map(_make, sources)]
        self._hand_over(self.active[len(self._own) :])
        self.state()  # A state that cannot be stored is refused now, and not at the first save.
        self.warn_of_missing()

    def state(self) -> list[StoredDict]:
        entries = []
        for callback in self.active:
            try:
                entries.append(
                    {"name": _label(callback), "state": plain.encode(callback.get_state())}
                )
            except TypeError as error:
                raise UsageError(
                    f"The callback {_label(callback)}'s get_state() must return numbers, text and "
                    f"arrays, in lists and dicts: {error}."
                ) from error
        return entries + [entry for entry in self._waiting if entry["state"] is not None]

    def restore(self, entries: Sequence[StoredDict]) -> None:
        self._waiting = list(entries)
        self._hand_over(self._own)

    def warn_of_missing(self) -> None:
        if self._waiting and not self._warned:
            self._warned, names = True, ", ".join(entry["name"] for entry in self._waiting)
            warnings.warn(
                f"The run had callbacks that are not here now: {names}. Pass them again as "
                "callbacks=, or define them in a module so that they take no arguments.",
                stacklevel=2,
            )

    def _hand_over(self, callbacks: Iterable[Callback]) -> None:
        for callback in callbacks:
            entry = next((x for x in self._waiting if x["name"] == _label(callback)), None)
            if entry is not None:
                self._waiting = [each for each in self._waiting if each is not entry]
                if entry["state"] is not None:
                    callback.set_state(plain.decode(entry["state"]))


def _make(source: object) -> Callback:
    if isinstance(source, str):
        source = load(source, "callbacks")
        if callable(source) and not isinstance(source, Callback) and _is_factory(source):
            source = source()
    if isinstance(source, Callback):
        return source
    if isinstance(source, type) or not callable(source):
        raise UsageError(
            f"{brief(repr(source))} is no callback. Pass an instance of a tfppo.Callback, or a "
            "function of (agent, statistics)."
        )
    try:
        inspect.signature(source).bind(None, None)
    except TypeError:
        raise UsageError(f"The callback {label(source)} must take (agent, statistics).") from None
    return _Function(source)


def _is_factory(function: Callable[..., object]) -> bool:
    if inspect.isclass(function):
        return not required_parameters(function.__init__)[1:]
    return not inspect.signature(function).parameters


def _label(callback: Callback) -> str:
    return label(callback.function if isinstance(callback, _Function) else callback)


def _importable_name(source: object, callback: Callback) -> str:
    if isinstance(source, Callback):
        return (
            name_of(type(source)) if vars(source).get("_made_without_arguments") else PYTHON_OBJECT
        )
    return name_of(source)
