"""What a `VecEnv` asks of whatever steps its copies."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from tfppo.envs.episodes import Episode
from tfppo.envs.time_step import CopyError, TimeStep


class Start(NamedTuple):
    """How a copy that takes a failed one's place begins."""

    key: int
    episode: int
    attributes: list[tuple[str, object]]


class Outcome(NamedTuple):
    """A copy that has both an episode and a failure failed to begin its next episode."""

    episodes: list[Episode]
    failures: dict[int, CopyError]
    #: The copies that are still at work. Their lanes are as they were.
    pending: list[int]


class Vectorizer(Protocol):
    """A way to step the copies: in this process, in workers, or by a vector environment."""

    #: By policy name.
    time_steps: dict[str, TimeStep]
    #: Its episodes depend on their seeds and actions alone, and single copies can wait.
    replayable: bool
    #: A copy can also wait in mid-episode, and be replaced.
    replaces: bool

    def reset(self, keys: Sequence[int], episodes: Sequence[int]) -> Outcome:
        """Begins the numbered episode of each copy's stream."""

    def step(self, running: np.ndarray | None, starts: Mapping[int, Start], wait: bool) -> Outcome:
        """Steps the `running` copies, or all, and replaces those in `starts`.

        Without `wait`, it may return once some are done. The rest go on, and are not asked twice.
        """

    def each(self, method: str, arguments: Mapping[int, tuple[Any, ...]]) -> dict[int, Any]:
        """Calls a method of `EnvAdapter` for some copies. Arguments and results go by index."""

    def share_variables(self) -> None:
        """Shows copies in other processes what has changed in this one's modules and classes."""

    def halt(self) -> None:
        """Drops whatever is under way. A `reset` must come before the next step."""

    def close(self) -> None: ...
