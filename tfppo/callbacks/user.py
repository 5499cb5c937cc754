"""Makes the user's callbacks, and keeps their names and states with the run."""

import inspect
from collections.abc import Callable, Iterable, Sequence

from tfppo.callbacks.base import Agent, Callback, CallbackLike, Callbacks
from tfppo.checkpoint.state import CallbackState
from tfppo.config.imports import PYTHON_OBJECT, label, load, name_of, required_parameters
from tfppo.errors import UsageError, brief
from tfppo.logs.counters import Statistics
from tfppo.storage import plain


def listed(callbacks: Callbacks) -> list[CallbackLike] | None:
    """None stays None, since an empty list drops the callbacks of a stored run."""
    if isinstance(callbacks, str | Callback) or not isinstance(callbacks, Iterable):
        return None if callbacks is None else [callbacks]
    return list(callbacks)


class UserCallbacks:
    """An agent's own callbacks, those of the current `learn`, and those that a stored run had."""

    def __init__(self, sources: Sequence[object]) -> None:
        self._own = list(map(_make, sources))
        self.active = self._own
        #: The names of its own, and of those among them that a resumed run can make again.
        self.names = list(map(_importable_name, sources, self._own))
        self.importable = [name for name in self.names if name != PYTHON_OBJECT]
        self._missing: list[CallbackState] = []
        self._may_lack = False

    def begin(self, sources: Sequence[object] | None) -> None:
        """Adds callbacks for one `learn`."""
        self.active = [*self._own, *map(_make, sources or ())]
        self._hand_over(self.active[len(self._own) :])
        if self._may_lack or sources == []:
            self._missing = []
        self.state()  # A state that cannot be stored is refused now, and not at the first save.

    def require_all(self) -> None:
        if self._missing:
            names = ", ".join(entry["name"] for entry in self._missing)
            raise UsageError(
                f"This run was trained with callbacks that are not here now: {names}. Pass them "
                "again as `callbacks`, or go on without them with `callbacks=[]`."
            )

    def state(self) -> list[CallbackState]:
        return [*map(_state_of, self.active), *self._missing]

    def restore(self, entries: Sequence[CallbackState], may_lack: bool) -> None:
        """`may_lack` says that the user has dropped the stored callbacks on purpose."""
        self._missing, self._may_lack = list(entries), may_lack
        self._hand_over(self._own)

    def _hand_over(self, callbacks: Iterable[Callback]) -> None:
        for callback in callbacks:
            names = [entry["name"] for entry in self._missing]
            if _label(callback) in names:
                state = self._missing.pop(names.index(_label(callback)))["state"]
                if state is not None:
                    callback.set_state(plain.decode(state))


class _Function(Callback):
    def __init__(self, function: Callable[[Agent, Statistics], object]) -> None:
        self.function = function

    def on_update(self, agent: Agent, statistics: Statistics) -> None:
        self.function(agent, statistics)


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
        return not required_parameters(function)
    return not inspect.signature(function).parameters


def _state_of(callback: Callback) -> CallbackState:
    try:
        return CallbackState(name=_label(callback), state=plain.encode(callback.get_state()))
    except TypeError as error:
        raise UsageError(
            f"The callback {_label(callback)}'s get_state() must return numbers, text and arrays, "
            f"in lists and dicts: {error}."
        ) from error


def _label(callback: Callback) -> str:
    return label(callback.function if isinstance(callback, _Function) else callback)


def _importable_name(source: object, callback: Callback) -> str:
    if not isinstance(source, Callback):
        return name_of(source)
    return name_of(type(source)) if vars(source).get("_made_without_arguments") else PYTHON_OBJECT
