"""What an agent can do with its policies alone: act, be evaluated and be exported."""

import contextlib
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from tfppo.config import Config
from tfppo.envs.make import make_envs
from tfppo.envs.recipe import EnvRecipe
from tfppo.envs.vec_env import VecEnv
from tfppo.errors import UsageError
from tfppo.evaluation import episodes as evaluation
from tfppo.evaluation import inference
from tfppo.evaluation.players import Contestant
from tfppo.export import saved_model as export
from tfppo.networks.policy import Policy

Part = TypeVar("Part")


class Trained:
    """The half of `PPO` that needs no learner."""

    config: Config
    #: By name. A single agent's is called `policy`.
    policies: dict[str, Policy]

    @property
    def policy(self) -> Policy:
        return only(self.policies, "policies")

    def act(
        self,
        observations: Any,
        state: Sequence[Any] | None = None,
        action_mask: Any = None,
        deterministic: bool = True,
        *,
        agent: str | None = None,
        info: Mapping[str, Any] | None = None,
    ) -> tuple[Any, tuple[np.ndarray, ...] | None]:
        """Actions for a batch of raw observations, and the recurrent state to pass next time.

        Batches are nested like their spaces. `state` is None at the start of episodes; to restart
        one row, zero it in each array. `agent` says who acts, and `info` holds the `input_keys`.
        """
        agents = {name: policy.spec.agents for name, policy in self.policies.items()}
        names = [name for name in agents if agent in (None, *agents[name])]
        if len(names) != 1:
            known = [each for some in agents.values() for each in some]
            raise UsageError(f"Say who acts: agent= must be one of {known}.")
        actor = self._acting.actors[names[0]]
        actor.refresh()
        return inference.act(actor, observations, state, action_mask, deterministic, info, agent)

    def evaluate(
        self,
        episodes: int = 20,
        deterministic: bool = True,
        *,
        env: Any = None,
        opponent: "Trained | str | Path | None" = None,
        seed: int | None = None,
    ) -> evaluation.Evaluation:
        """Plays whole episodes on new copies of the environment, or of `env`. Nothing is learned.

        With an `opponent` (`"random"`, an agent, or the path of one), it plays from each seat.
        """
        seed = self.config.seed if seed is None else seed
        config = self.config.replace(eval_episodes=episodes, seed=seed)
        rival: Any = opponent.side if isinstance(opponent, Trained) else opponent
        if isinstance(rival, str | Path) and rival != "random":
            rival = Contestant.load(rival)
        with self._evaluation_envs(env, config) as pool:
            return evaluation.evaluate(pool, self.side, config.eval_episodes, deterministic, rival)

    def export(self, path: str | Path) -> None:
        """Writes a SavedModel at `path`, which must not exist yet."""
        export.export(self.policies, self.config, path)

    @functools.cached_property
    def side(self) -> Contestant:
        """The policies as they play in evaluations."""
        return Contestant.of(self.policies, self.config)

    @functools.cached_property
    def _acting(self) -> Contestant:
        """Apart from `side`, so that an evaluation leaves the random stream of `act` alone."""
        return Contestant.of(self.policies, self.config)

    def _evaluation_envs(
        self, env: Any, config: Config
    ) -> contextlib.AbstractContextManager[VecEnv]:
        if hasattr(env, "num_envs"):  # The caller's own, and the caller's to close.
            plain = config.replace(wrappers=(), env_kwargs={}, nminibatches=1)
            return contextlib.nullcontext(make_envs(env, plain))
        source = env if isinstance(env, EnvRecipe) else EnvRecipe.find(env or config.env, config)
        return evaluation.separate_envs(source, config, config.eval_episodes)


def only(parts: Mapping[str, Part], plural: str) -> Part:
    if len(parts) > 1:
        raise UsageError(
            f"This agent has several policies, {', '.join(parts)}: use agent.{plural}."
        )
    return next(iter(parts.values()))
