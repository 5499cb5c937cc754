"""Scores a policy over whole episodes, alone or from each seat against an opponent."""

import dataclasses
import statistics
from collections.abc import Callable
from typing import Any

import numpy as np

from tfppo.envs.episodes import Episode
from tfppo.envs.vec_env import VecEnv
from tfppo.errors import UsageError
from tfppo.evaluation.players import Contestant
from tfppo.rollouts.actor import Player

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


def evaluate(
    envs: VecEnv,
    contestant: Contestant,
    episodes: int,
    deterministic: bool,
    opponent: Contestant | None = None,
) -> Evaluation:
    """Plays exactly `episodes`, each copy its fixed share."""

    def play(count: int, seat: str | None = None) -> list[Episode]:
        step = begin(envs, contestant, deterministic, opponent, seat)
        with envs.playing():
            return envs.play_episodes(count, step, envs.config.episode_limit)

    if opponent is None:
        return Evaluation.of(play(episodes))
    seats = seats_of(envs)
    shares = {seat: len(range(i, episodes, len(seats))) for i, seat in enumerate(seats)}
    played = {s: [(s, each) for each in play(share, s)] for s, share in shares.items() if share}
    whole = _against([pair for pairs in played.values() for pair in pairs])
    return dataclasses.replace(whole, seats={s: _against(pairs) for s, pairs in played.items()})


def seats_of(envs: VecEnv) -> list[str]:
    """The places that a policy can take against an opponent."""
    seats = [agent for spec in envs.specs.values() for agent in spec.agents]
    if len(seats) < 2:
        raise UsageError("An opponent needs a game of two or more agents.")
    return seats


def begin(
    envs: VecEnv,
    contestant: Contestant,
    deterministic: bool,
    opponent: Contestant | None = None,
    seat: str | None = None,
) -> Step:
    """Starts new episodes, and returns the function that plays one step of them.

    With an `opponent`, `contestant` takes only the `seat`. A saved opponent always samples, since
    two deterministic players would repeat one game.
    """
    players: list[tuple[Player, np.ndarray | None]] = []
    for name, time_step in envs.time_steps.items():
        spec, seeds = time_step.spec, envs.config.seeds(f"evaluated {name} {seat}").spawn(2)
        players.append(
            (Player(contestant.actor(name, spec, seeds[0]), time_step, deterministic), None)
        )
        if opponent is not None:
            others = np.resize(np.array(spec.agents) != seat, time_step.lanes)
            players.append((Player(opponent.actor(name, spec, seeds[1]), time_step), others))
    envs.reset()

    def step(running: np.ndarray | None) -> list[Episode]:
        for player, lanes in players:
            player.play(lanes)
        return envs.step(running)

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
