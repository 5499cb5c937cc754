"""Scores a policy over whole episodes, alone or from each seat against an opponent."""

import dataclasses
import math
import statistics
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
from tqdm import tqdm

from tfppo.envs.episodes import Episode, means
from tfppo.envs.vec_env import Step, VecEnv
from tfppo.errors import EnvError, UsageError
from tfppo.evaluation import recording
from tfppo.evaluation.players import Player, ScriptedPlayer, TrainedPlayer
from tfppo.rollouts import actor

_RATES = ("win_rate", "draw_rate", "loss_rate")


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """The result of an evaluation, in the environment's own rewards."""

    #: By episode. In a game, the mean over agents or, against an opponent, the policy's own.
    returns: tuple[float, ...]
    lengths: tuple[int, ...]
    #: The mean return of each agent in a game, and the mean of each of `info_keys`.
    agent_returns: dict[str, float] = dataclasses.field(default_factory=dict)
    info: dict[str, float] = dataclasses.field(default_factory=dict)
    #: Against an opponent: the shares of episodes with more and with less reward than the others'
    #: mean, and the result from each seat.
    win_rate: float | None = None
    loss_rate: float | None = None
    seats: dict[str, "Evaluation"] = dataclasses.field(default_factory=dict)
    #: The seeds of the episodes in which the environment failed. Others were played for them.
    failures: tuple[int, ...] = ()
    #: By episode: the sum of each `objective/<i>` and `constraint/<key>`.
    streams: dict[str, tuple[float, ...]] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, episodes: list[Episode]) -> "Evaluation":
        sums = [episode.sums for episode in episodes]
        return cls(
            returns=tuple(episode.reward for episode in episodes),
            lengths=tuple(episode.length for episode in episodes),
            agent_returns=means([episode.agent_rewards for episode in episodes]),
            info=means([episode.info for episode in episodes]),
            streams={name: tuple(each[name] for each in sums) for name in means(sums)},
        )

    @property
    def objectives(self) -> dict[str, float]:
        """The mean return in each entry of a vector reward, by its index."""
        return {key: statistics.fmean(x) for key, x in self._streams("objective/").items()}

    @property
    def costs(self) -> dict[str, float]:
        """The mean sum per episode of each of the `constraints`."""
        return {key: statistics.fmean(x) for key, x in self._streams("constraint/").items()}

    @property
    def cost_bounds(self) -> dict[str, float]:
        """The `costs`, plus two standard errors."""
        sums, root = self._streams("constraint/"), math.sqrt(max(1, self.episodes - 1))
        return {key: x + 2 * statistics.pstdev(sums[key]) / root for key, x in self.costs.items()}

    def _streams(self, kind: str) -> dict[str, tuple[float, ...]]:
        return {k.removeprefix(kind): x for k, x in self.streams.items() if k.startswith(kind)}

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
        details = ("agent_returns", "info", "objectives", "costs")
        values = {name: getattr(self, name) for name in (*names, *details)}
        if self.failures:
            values |= {"failures": len(self.failures), "failed_seeds": self.failures}
        values["seats"] = {seat: result.summary() for seat, result in self.seats.items()}
        return {name: value for name, value in values.items() if value not in (None, {})}


def evaluate(
    envs: VecEnv,
    player: Player,
    episodes: int,
    deterministic: bool,
    opponent: Player | None = None,
    record: str | Path | None = None,
    progress: bool = False,
) -> Evaluation:
    """Plays exactly `episodes`, each copy its fixed share. `record` gets the player's decisions.

    A policy's score against itself says nothing in a competitive game, so there it faces random
    play, unless it is given an `opponent` or is recorded.
    """
    notes, limit = None, envs.config.episode_limit
    if record is not None:
        notes = recording.Recording(envs, Path(record).expanduser())
    elif opponent is None and isinstance(player, TrainedPlayer) and envs.recipe:
        if (game := f"{envs.recipe.label} {envs.recipe.kwargs}") not in player.competitive:
            player.competitive[game] = is_competitive(envs)
        opponent = ScriptedPlayer() if player.competitive[game] else None

    def play(count: int, seat: str | None = None) -> list[Episode]:
        advance = begin(envs, player, deterministic, opponent, seat, notes)

        def step(running: np.ndarray | None) -> list[Episode]:
            ended, longest = advance(running), envs.lengths.max()
            bar.set_postfix_str(f"at step {longest:,}", refresh=False)
            bar.update(len(ended))
            if deterministic and longest >= limit and isinstance(player, TrainedPlayer):
                raise EnvError(
                    f"An episode has not ended after {limit:,} steps, so the likeliest action may "
                    "be going round in circles. Sample the actions with `deterministic=False`, "
                    "give it a time limit with `max_episode_steps`, or raise `episode_limit`."
                )
            return ended

        with envs.playing():
            return envs.play_episodes(count, step, limit)

    earlier = len(envs.failures.replaced)
    pause = 0.2 if progress and sys.stderr.isatty() else 5  # Each redraw stays in a log.
    pace = {"delay": 2, "mininterval": pause, "miniters": 0}
    with tqdm(total=episodes, unit=" episodes", disable=not progress, **pace) as bar:
        result = _by_seat(envs, episodes, play) if opponent else Evaluation.of(play(episodes))
    if notes:
        notes.write()
    return dataclasses.replace(result, failures=tuple(sorted(envs.failures.replaced[earlier:])))


def is_competitive(envs: VecEnv) -> bool:
    """Whether, under random play, one agent's gain is the others' loss. No seeds are used up."""
    if len(agents := envs.seats) < 2 or envs.config.team_reward:
        return False
    before, games = envs.state(), []
    with envs.reseeded(np.random.SeedSequence(0)), envs.playing():
        step = begin(envs, ScriptedPlayer(), False)
        for steps in range(envs.config.episode_limit):
            games += [[each.agent_rewards.get(x, 0.0) for x in agents] for each in step(None)]
            if len(games) >= (50 if steps < 1000 else 10):
                break
    envs.restore(before, replay=False)
    if len(games) < 2:
        return False
    # The two variances are equal for unrelated returns, give or take 1 / sqrt(games).
    together, apart = np.sum(games, axis=1).var(), np.var(games, axis=0).sum()
    return bool(together < apart * math.exp(-5 / math.sqrt(len(games))))


def _by_seat(envs: VecEnv, episodes: int, play: Callable[[int, str], list[Episode]]) -> Evaluation:
    seats = seats_of(envs)
    shares = {seat: len(range(i, episodes, len(seats))) for i, seat in enumerate(seats)}
    played = {s: [(s, each) for each in play(share, s)] for s, share in shares.items() if share}
    results = {seat: _against(pairs) for seat, pairs in played.items()}
    return dataclasses.replace(
        _against([pair for pairs in played.values() for pair in pairs]),
        agent_returns={seat: result.mean_return for seat, result in results.items()},
        seats=results,
    )


def seats_of(envs: VecEnv) -> list[str]:
    """The places that a policy can take against an opponent."""
    if len(envs.seats) < 2:
        raise UsageError("An opponent needs a game of two or more agents, from PettingZoo.")
    return envs.seats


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
        own = player.actor(name, spec, seeds[0])
        players.append((actor.Player(own, time_step, deterministic), None))
        if opponent is not None:
            others = np.resize(np.array(spec.agents) != seat, time_step.lanes)
            players.append((actor.Player(opponent.actor(name, spec, seeds[1]), time_step), others))
    envs.reset()
    # Where decisions draw noise or are recorded, their order counts.
    wait = bool(opponent or notes or not (deterministic and isinstance(player, TrainedPlayer)))

    def step(running: np.ndarray | None) -> list[Episode]:
        for each, lanes in players:
            each.play(lanes)
        if notes:
            notes.note_decisions(running, seat)
        episodes = envs.step(running, wait)
        if notes:
            notes.note_outcomes()
        for each, _ in players:
            each.keep_only(envs.stepped)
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
    seated = [dataclasses.replace(episode, agent_rewards={seat: 0}) for seat, episode in played]
    leads = np.array([lead(episode, seat) for seat, episode in played])
    return dataclasses.replace(
        Evaluation.of(seated),
        returns=tuple(own),
        agent_returns={},
        win_rate=float(np.mean(leads > 0)),
        loss_rate=float(np.mean(leads < 0)),
    )
