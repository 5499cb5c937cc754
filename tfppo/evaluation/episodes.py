"""Scores a policy over whole episodes, alone or from each seat against an opponent."""

import dataclasses
import math
import statistics
from collections.abc import Callable
from pathlib import Path

import numpy as np

from tfppo.envs.episodes import Episode
from tfppo.envs.vec_env import VecEnv
from tfppo.errors import UsageError
from tfppo.evaluation import recording
from tfppo.evaluation.players import Player
from tfppo.rollouts import actor

_RATES = ("win_rate", "draw_rate", "loss_rate")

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

    @property
    def draw_rate(self) -> float | None:
        if self.win_rate is None or self.loss_rate is None:
            return None
        return round((1 - self.win_rate - self.loss_rate) * self.episodes) / self.episodes

    @property
    def intervals(self) -> dict[str, tuple[float, float]]:
        """For each of the three rates, Wilson's 95% interval."""
        rates = {name: getattr(self, name) for name in _RATES}
        return {name: _wilson(x, self.episodes) for name, x in rates.items() if x is not None}

    def summary(self) -> dict[str, object]:
        """What tfppo-eval prints."""
        names = ("mean_return", "std_return", "episodes", "mean_length", *_RATES, "intervals")
        values = {name: getattr(self, name) for name in (*names, "agent_returns", "info")}
        values["seats"] = {seat: result.summary() for seat, result in self.seats.items()}
        return {name: value for name, value in values.items() if value not in (None, {})}


def evaluate(
    envs: VecEnv,
    player: Player,
    episodes: int,
    deterministic: bool,
    opponent: Player | None = None,
    record: str | Path | None = None,
) -> Evaluation:
    """Plays exactly `episodes`, each copy its fixed share. `record` gets the player's play."""
    notes = None
    if record is not None:
        recording.require_destination(record := Path(record).expanduser())
        notes = recording.Recording(envs)

    def play(count: int, seat: str | None = None) -> list[Episode]:
        step = begin(envs, player, deterministic, opponent, seat, notes)
        with envs.playing():
            return envs.play_episodes(count, step, envs.config.episode_limit)

    result = Evaluation.of(play(episodes)) if opponent is None else _by_seat(envs, episodes, play)
    if notes and record:
        notes.write(Path(record))
    return result


def _by_seat(envs: VecEnv, episodes: int, play: Callable[[int, str], list[Episode]]) -> Evaluation:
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
    player: Player,
    deterministic: bool,
    opponent: Player | None = None,
    seat: str | None = None,
    notes: recording.Recording | None = None,
) -> Step:
    """Starts new episodes, and returns the function that plays one step of them.

    With an `opponent`, `player` takes only the `seat`. A saved opponent always samples, since
    two deterministic players would repeat one game.
    """
    players: list[tuple[actor.Player, np.ndarray | None]] = []
    for name, time_step in envs.time_steps.items():
        spec, seeds = time_step.spec, envs.config.seeds(f"evaluated {name} {seat}").spawn(2)
        players.append(
            (actor.Player(player.actor(name, spec, seeds[0]), time_step, deterministic), None)
        )
        if opponent is not None:
            others = np.resize(np.array(spec.agents) != seat, time_step.lanes)
            players.append((actor.Player(opponent.actor(name, spec, seeds[1]), time_step), others))
    envs.reset()

    def step(running: np.ndarray | None) -> list[Episode]:
        for player, lanes in players:
            player.play(lanes)
        if notes is None:
            return envs.step(running)
        notes.note_decisions(running, seat)
        episodes = envs.step(running)
        notes.note_outcomes()
        return episodes

    return step


def lead(episode: Episode, seat: str) -> float:
    """How much more the `seat` earned than the others did on average. Its sign is the result."""
    others = [reward for agent, reward in episode.agent_rewards.items() if agent != seat]
    return episode.agent_rewards.get(seat, 0.0) - statistics.fmean(others or [0])


def _wilson(rate: float, count: int) -> tuple[float, float]:
    share = statistics.NormalDist().inv_cdf(0.975) ** 2 / count
    half = math.sqrt(share * rate * (1 - rate) + share**2 / 4)
    low, high = ((rate + share / 2 + side) / (1 + share) for side in (-half, half))
    return round(max(0.0, low), 6), round(min(1.0, high), 6)


def _against(played: list[tuple[str, Episode]]) -> Evaluation:
    own = [episode.agent_rewards.get(seat, 0.0) for seat, episode in played]
    leads = np.array([lead(episode, seat) for seat, episode in played])
    return dataclasses.replace(
        Evaluation.of([episode for _, episode in played]),
        returns=tuple(own),
        agent_returns={},
        win_rate=float(np.mean(leads > 0)),
        loss_rate=float(np.mean(leads < 0)),
    )
