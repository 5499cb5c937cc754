"""The opponents of a run: seats them, and keeps their scores."""

import collections
from collections.abc import Mapping
from typing import cast

from tfppo.aliases import StoredDict
from tfppo.callbacks.base import Agent, Callback
from tfppo.config import Config
from tfppo.envs.vec_env import VecEnv
from tfppo.errors import UsageError
from tfppo.logs.counters import WINDOW, Statistics
from tfppo.networks.policy import Policy
from tfppo.opponents.loading import load_opponent
from tfppo.opponents.roster import Fixed, Pool, Roster
from tfppo.opponents.seats import Game, SeatedEnvs
from tfppo.ppo.cluster import Cluster

_RATES = {"win_rate": 1.0, "draw_rate": 0.5, "loss_rate": 0.0}


class Opponents(Callback):
    """Collect from its `envs`. It logs the rates over the latest games, and its roster's news."""

    def __init__(
        self,
        envs: VecEnv,
        policies: Mapping[str, Policy],
        config: Config,
        cluster: Cluster,
        saved: StoredDict,
    ) -> None:
        self.roster: Roster
        careful = Config(safe_mode=config.safe_mode)
        if config.opponent == "pool":
            self.roster = Pool(policies, config)
        else:
            self.roster = Fixed(load_opponent(config.opponent or "random", careful))
        seated = SeatedEnvs(envs, self.roster, config.seeds("opponents", cluster.rank))
        self.envs, self._cluster = cast("VecEnv", seated), cluster
        self._scores: collections.deque[float] = collections.deque(maxlen=WINDOW)

    def on_update(self, agent: Agent, statistics: Statistics) -> None:
        games: list[Game] = agent.collector.episodes
        gathered = self._cluster.gather([(game.opponent, game.score) for game in games])
        results = [result for own in gathered for result in own]
        self._scores.extend(score for _, score in results)
        for name, score in _RATES.items():
            statistics[name] = self._scores.count(score) / (len(self._scores) or float("nan"))
        statistics.update(self.roster.record(results, agent.updates))

    def get_state(self) -> StoredDict:
        return {"scores": list(self._scores), "roster": self.roster.state()}

    def set_state(self, state: StoredDict) -> None:
        if state["roster"] and not isinstance(self.roster, Pool):
            raise UsageError("This run has a pool. For another --opponent, use --load_path.")
        self._scores.extend(state["scores"])
        self.roster.restore(state["roster"])
