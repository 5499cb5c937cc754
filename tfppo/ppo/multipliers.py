"""PPO-Lagrangian: a multiplier for each constraint, and the advantage that follows from them.

The multiplier weighs a cost's standardised advantage against the reward's, so it has no unit. A
policy sums up the pushes that it gets, so under a multiplier that only sums up the excess cost, the
two swing for ever. A term in proportion to the excess damps that (Stooke et al. 2020).
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfppo.backend import variables
from tfppo.envs.episodes import Episode
from tfppo.envs.spec import Spec
from tfppo.ppo.cluster import Cluster
from tfppo.rollout import STREAMS, Rollout
from tfppo.rollouts.buffer import Buffer

#: The gains on log(1 + multiplier), for an excess of one scale, and the limit of that.
_PROPORTIONAL, _INTEGRAL, _MOST = 0.7, 0.05, np.log(101)
#: Where episodes span more rollouts than this, their cost is known late, and the gains are lower.
_PROMPT = 2
#: The fewest episodes whose spread says something.
_EPISODES = 8


class Tally(NamedTuple):
    """Sums that add up over rollouts and workers, each [constraints]."""

    steps: Any
    cost: Any
    #: Of the episodes that ended: their count and steps, and the power sums of each agent's cost.
    episodes: Any
    lengths: Any
    agents: Any
    sums: Any
    squares: Any

    def covers(self, copies: float) -> bool:
        """Whether it spans a whole episode of each copy, so that no phase of them is favoured."""
        enough = self.episodes >= max(copies, _EPISODES)
        return bool(np.all(enough & (self.steps * self.episodes >= self.lengths * copies)))

    def per_episode(self, copies: float) -> np.ndarray:
        """An agent's cost, by that per step, which shows a change long before episodes end."""
        share = self.lengths / np.maximum(self.agents * self.steps, 1)
        return self.cost * np.where(self.agents, share, 1 / copies)


class Controller:
    """A PI controller that keeps the mean cost of an episode just within the `budgets`."""

    def __init__(self, budgets: Sequence[float]) -> None:
        self._budgets = np.array(budgets, float)
        self.integral = np.zeros(len(budgets))
        #: The `Tally`s of the latest rollouts.
        self.window = np.zeros((0, len(Tally._fields), len(budgets)))

    def follow(self, latest: np.ndarray, copies: float) -> np.ndarray:
        """The multipliers after one more rollout, of that many `copies` of the environment."""
        before, self.window = self.window, np.concatenate([self.window, [latest]])
        while Tally(*self.window[1:].sum(axis=0)).covers(copies):
            self.window = self.window[1:]
        tally, span = Tally(*self.window.sum(axis=0)), len(self.window)
        cost, (aim, scale) = tally.per_episode(copies), self._aim_and_scale(tally)
        # The window shows the policy of half a span ago, so its trend is carried on to the present.
        trend = cost - Tally(*before.sum(axis=0)).per_episode(copies)
        present = cost + trend * (span - 1) / 2
        lasting, now = (np.clip((x - aim) / scale, -1, 2) for x in (cost, present))
        pace = min(1, _PROMPT / span)
        self.integral = np.clip(self.integral + _INTEGRAL * pace * lasting, 0, _MOST)
        return np.expm1(np.clip(self.integral + _PROPORTIONAL * pace**0.5 * now, 0, _MOST))

    def _aim_and_scale(self, tally: Tally) -> tuple[np.ndarray, np.ndarray]:
        """A cost safely within the budget, and a change in it that stands out from chance."""
        size, agents = abs(self._budgets), np.maximum(tally.agents, 1)
        spread = np.sqrt(np.maximum(tally.squares / agents - (tally.sums / agents) ** 2, 0))
        error = spread / np.sqrt(np.maximum(tally.episodes, 1))
        aim = self._budgets - np.minimum(2 * error, 0.2 * size)
        scale = np.maximum(np.clip(4 * spread, 0.1 * size, size), 3 * error)
        return aim, np.maximum(scale, 1e-30)


class Multipliers:
    """Those of the policy for `spec`, whose last streams are the costs that have `budgets`."""

    def __init__(self, spec: Spec, budgets: Mapping[str, float]) -> None:
        self._agents, self._names = set(spec.agents), spec.streams[-len(budgets) :]
        self._controller = Controller(list(budgets.values()))
        #: Each cost's multiplier, and the mean and the inverse deviation of its advantage.
        self._terms = tf.Variable(tf.zeros((3, len(budgets))), trainable=False)

    def follow(
        self, buffer: Buffer, steps: int, episodes: Sequence[Episode], cluster: Cluster
    ) -> dict[str, float]:
        """Takes in a rollout of that many `steps`, and returns the statistics."""
        names, valid = self._names, buffer.valid()
        cost, advantage = (
            variables.read(buffer[key])[..., -len(names) :].astype(float)
            for key in (STREAMS, "streams/advantage")
        )
        ours = (x for each in episodes for k, x in each.own_streams.items() if k in self._agents)
        sums = np.reshape([[x[name] for name in names] for x in ours], (-1, len(names)))
        ended = len(episodes), sum(each.length for each in episodes)
        own = [steps, cost[valid].sum(axis=0), *ended, *_power_sums(sums)]
        own += _power_sums(advantage[valid & variables.read(buffer["active"])])
        own.append(max(1, buffer.lanes // len(self._agents)))
        shared = cluster.gather(np.array(np.broadcast_arrays(*own)) * (cluster.weight > 0))
        *tally, rows, total, squares, copies = np.sum(shared, axis=0)

        multipliers = self._controller.follow(np.array(tally), copies[0])
        mean, square = np.array([total, squares]) / np.maximum(rows, 1)
        deviation = np.sqrt(np.maximum(square - mean**2, 0))
        terms = multipliers, mean, 1 / np.where(deviation > 1e-30, deviation, np.inf)
        self._terms.assign(np.array(terms, np.float32))
        return {f"{k}/multiplier": float(x) for k, x in zip(names, multipliers, strict=True)}

    def mix(self, advantage: tf.Tensor, deviation: tf.Tensor, rows: Rollout) -> tf.Tensor:
        """(A − Σ λ A_cost) / (1 + Σ λ), with each A_cost brought to the `deviation` of A.

        It is not standardised again, so that the policy rests where reward and cost balance.
        """
        multiplier, mean, scale = tf.unstack(self._terms)
        costs = (rows.extras["streams/advantage"][:, -len(self._names) :] - mean) * scale
        penalty = deviation * tf.reduce_sum(multiplier * costs, axis=-1)
        return (advantage - penalty) / (1 + tf.reduce_sum(multiplier))

    def state(self) -> list[np.ndarray]:
        return [self._controller.integral, self._controller.window, self._terms.numpy()]

    def restore(self, state: Sequence[np.ndarray]) -> None:
        self._controller.integral, self._controller.window, terms = state
        self._terms.assign(terms)


def _power_sums(x: np.ndarray) -> list[Any]:
    return [len(x), x.sum(axis=0), np.square(x).sum(axis=0)]
