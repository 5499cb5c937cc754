"""Scoring a policy on environments of its own, alone or from each seat against an opponent."""

import contextlib
import dataclasses
import random
import statistics
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tfppo.config import Config
from tfppo.envs.make import open_pool
from tfppo.envs.recipe import EnvRecipe
from tfppo.envs.time_step import Episode
from tfppo.envs.vec_env import VecEnv
from tfppo.errors import UsageError
from tfppo.evaluation.players import Contestant, RandomActor
from tfppo.rollouts.actor import Player

_MOST_COPIES = 10

Step = Callable[[np.ndarray | None], list[Episode]]


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """Raw returns by episode: the mean over agents or, against an opponent, the policy's own."""

    returns: tuple[float, ...]
    lengths: tuple[int, ...]
    #: The mean return of each agent in a multi-agent game, and the mean of each of `info_keys`.
    agent_returns: dict[str, float] = dataclasses.field(default_factory=dict)
    info: dict[str, float] = dataclasses.field(default_factory=dict)
    #: Against an opponent: the shares of episodes with more and with less reward than the others'
    #: mean, and the result from each seat.
    win_rate: float | None = None
    loss_rate: float | None = None
    seats: dict[str, "Evaluation"] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, episodes: list[Episode]) -> "Evaluation":
        def means(rows: list[dict[str, float]]) -> dict[str, float]:
            keys = dict.fromkeys(key for row in rows for key in row)
            return {key: statistics.fmean(row[key] for row in rows if key in row) for key in keys}

        return cls(
            returns=tuple(episode.reward for episode in episodes),
            lengths=tuple(episode.length for episode in episodes),
            agent_returns=means([episode.agent_rewards for episode in episodes]),
            info=means([episode.info for episode in episodes]),
        )

    @property
    def episodes(self) -> int:
        return len(self.returns)

    @property
    def mean_return(self) -> float:
        return statistics.fmean(self.returns)

    @property
    def std_return(self) -> float:
        return statistics.pstdev(self.returns)

    @property
    def mean_length(self) -> float:
        return statistics.fmean(self.lengths)

    def summary(self) -> dict[str, Any]:
        """What tfppo-eval prints."""
        names = ("mean_return", "std_return", "episodes", "mean_length", "win_rate", "loss_rate")
        values = {name: getattr(self, name) for name in (*names, "agent_returns", "info")}
        values["seats"] = {seat: result.summary() for seat, result in self.seats.items()}
        return {name: value for name, value in values.items() if value not in (None, {})}


@contextlib.contextmanager
def separate_envs(source: EnvRecipe, config: Config, copies: int) -> Iterator[VecEnv]:
    """New copies of the environment, seeded apart from those trained on."""
    native = config.vectorizer in ("native", "envpool") and not source.kwargs.get("render_mode")
    config = config.replace(
        num_env=min(copies, _MOST_COPIES),
        vectorizer=config.vectorizer if native else "sync",
        episodic_life=False,
        centralized_critic=False,
        extra_keys=(),
    )
    with (
        _keeping_global_streams(),
        contextlib.closing(open_pool(source, config, config.seeds("evaluation"))) as pool,
    ):
        yield pool


@contextlib.contextmanager
def _keeping_global_streams() -> Iterator[None]:
    """Some environments draw from these, or seed them. The training copies must not notice."""
    python, numpy = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


def evaluate(
    pool: VecEnv,
    side: Contestant,
    episodes: int,
    deterministic: bool,
    opponent: Contestant | str | None = None,
) -> Evaluation:
    """Plays exactly `episodes`, each copy its fixed share. `opponent` may be `random`."""

    def play(count: int, seat: str | None = None) -> list[Episode]:
        step = begin(pool, side, deterministic, opponent, seat)
        return pool.play_episodes(count, step, pool.config.episode_limit)

    if opponent is None:
        return Evaluation.of(play(episodes))
    seats = seats_of(pool)
    shares = {seat: len(range(i, episodes, len(seats))) for i, seat in enumerate(seats)}
    played = {s: [(s, each) for each in play(share, s)] for s, share in shares.items() if share}
    whole = _against([pair for pairs in played.values() for pair in pairs])
    return dataclasses.replace(whole, seats={s: _against(pairs) for s, pairs in played.items()})


def seats_of(pool: VecEnv) -> list[str]:
    """The places that a policy can take against an opponent."""
    seats = [agent for spec in pool.specs.values() for agent in spec.agents]
    if len(seats) < 2:
        raise UsageError("An opponent needs a game of two or more agents.")
    return seats


def begin(
    pool: VecEnv,
    side: Contestant,
    deterministic: bool,
    opponent: Any = None,
    seat: str | None = None,
) -> Step:
    """Starts new episodes, and returns the function that plays one step of them.

    With an `opponent`, `side` takes only the `seat`. A saved opponent always samples, since two
    deterministic players would repeat one game.
    """
    ours, theirs = [], []
    for name, frame in pool.frames.items():
        seeds = pool.config.seeds(f"evaluated {name} {seat}").spawn(2)
        ours.append(Player(side.actor(name, frame.spec, seeds[0]), frame, deterministic))
        if opponent is not None:
            if opponent == "random":
                rival = RandomActor(frame.spec, seeds[1])
            else:
                rival = opponent.actor(name, frame.spec, seeds[1])
            seated = np.resize(np.array(frame.spec.agents) == seat, frame.lanes)
            theirs.append((Player(rival, frame), seated))
    pool.reset()

    def step(running: np.ndarray | None) -> list[Episode]:
        for player in ours:
            player.play()
        for player, seated in theirs:
            chosen = {name: action[seated] for name, action in player.frame.action.items()}
            player.play()
            for name, action in player.frame.action.items():
                action[seated] = chosen[name]
        return pool.step(running)

    return step


def _against(played: list[tuple[str, Episode]]) -> Evaluation:
    own = [episode.agent_rewards.get(seat, 0.0) for seat, episode in played]
    others = [[r for agent, r in e.agent_rewards.items() if agent != seat] for seat, e in played]
    lead = np.subtract(own, [statistics.fmean(rewards or [0]) for rewards in others])
    return dataclasses.replace(
        Evaluation.of([episode for _, episode in played]),
        returns=tuple(own),
        agent_returns={},
        win_rate=float(np.mean(lead > 0)),
        loss_rate=float(np.mean(lead < 0)),
    )
