"""Sets up a run's games against its `opponent`, and logs their results."""

import collections
from collections.abc import Mapping
from typing import Any, cast

from tfppo.callbacks.base import Agent, Callback
from tfppo.config import Config
from tfppo.envs.vec_env import VecEnv
from tfppo.errors import UsageError
from tfppo.logs.counters import WINDOW, Statistics
from tfppo.networks.policy import Policy
from tfppo.opponents.loading import load_opponent, snapshot
from tfppo.opponents.pool import Pool
from tfppo.opponents.seats import SeatedEnvs
from tfppo.ppo.cluster import Cluster

_RATES = {"win_rate": 1.0, "draw_rate": 0.5, "loss_rate": 0.0}


class Opponents(Callback):
    """Collect from its `envs`. `saved` is its state in the checkpoint that is resumed, or empty."""

    def __init__(
        self,
        envs: VecEnv,
        policies: Mapping[str, Policy],
        config: Config,
        cluster: Cluster,
        saved: Mapping[str, Any],
    ) -> None:
        opponent, seeds = config.opponent or "random", config.seeds("opponents", cluster.rank)
        self._pool = Pool(policies, config) if opponent == "pool" else None
        self._snapshot = snapshot(opponent, saved)
        if self._pool:
            self._seated = SeatedEnvs(envs, self._pool.actors, self._pool.draw, seeds)
        else:
            player = load_opponent(opponent, config, self._snapshot)
            actors = {name: [player.actor(name, x, seeds)] for name, x in envs.specs.items()}
            self._seated = SeatedEnvs(envs, actors, lambda rng: 0, seeds)
        self.envs, self._cluster = cast("VecEnv", self._seated), cluster
        self._scores: collections.deque[float] = collections.deque(maxlen=WINDOW)

    def on_update(self, agent: Agent, statistics: Statistics) -> None:
        games = [(game.opponent, game.score) for game in agent.collector.episodes]
        results = [result for own in self._cluster.gather(games) for result in own]
        self._scores.extend(score for _, score in results)
        for name, score in _RATES.items():
            statistics[name] = self._scores.count(score) / (len(self._scores) or float("nan"))
        if self._pool:
            playing = set().union(*self._cluster.gather(self._seated.opponents.tolist()))
            statistics.update(self._pool.record(results, playing, agent.updates))

    def get_state(self) -> dict[str, Any]:
        pool = self._pool.state() if self._pool else {}
        return {"scores": list(self._scores), "roster": pool, **self._snapshot}

    def set_state(self, state: Mapping[str, Any]) -> None:
        self._scores.extend(state["scores"])
        if self._pool:
            self._pool.restore(state["roster"])
        elif state["roster"]:
            raise UsageError("This run has a pool. For another `opponent`, use `load_path`.")
