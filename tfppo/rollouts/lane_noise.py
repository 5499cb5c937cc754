"""Gives each lane the noise that it would get in lockstep, whatever its own pace."""

from collections.abc import Iterator

import numpy as np

from tfppo.backend.programs import Arrays


class LaneNoise:
    """A lane's n-th decision gets its row of the n-th of the `draws`."""

    def __init__(self, draws: Iterator[Arrays]) -> None:
        self._draws = draws
        self._recent: list[Arrays] = []
        #: By lane: how many of the recent draws it has yet to use. None while none has any.
        self._unused: np.ndarray | None = None

    def hold(self, waiting: np.ndarray, running: np.ndarray) -> None:
        """The `waiting` lanes get their last noise again. Only the `running` ones need any."""
        unused = waiting + (0 if self._unused is None else self._unused)
        self._unused = np.where(running, unused, unused.min(initial=1, where=running))

    def take(self) -> Arrays:
        unused, recent = self._unused, self._recent
        if unused is None:
            recent[:] = [next(self._draws)]
            return recent[0]
        if not unused.all():
            recent.append(next(self._draws))
            unused = unused + 1
        del recent[: -unused.max()]
        self._unused = unused - 1 if len(recent) > 1 else None
        if len(recent) == 1:
            return recent[0]
        own = [recent[-back] for back in unused.tolist()]
        return {kind: np.array([x[kind][i] for i, x in enumerate(own)]) for kind in recent[0]}
