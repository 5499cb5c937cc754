"""Several Unity builds as a `VecEnv`, with a policy for each behaviour."""

import collections
import contextlib
import dataclasses
import itertools
import re
import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tfppo.config import Config, presets
from tfppo.config.settings import SETTINGS
from tfppo.envs.adapters.discovery import InputSettings, describe, require_named_inputs
from tfppo.envs.episodes import NO_LIMIT, Episode
from tfppo.envs.recipe import EnvRecipe
from tfppo.envs.resolution import Specs, resolve
from tfppo.envs.spaces import MASK
from tfppo.envs.time_step import TimeStep
from tfppo.envs.unity.lanes import GROUP, Lanes, Roster
from tfppo.envs.unity.scene import Scene
from tfppo.envs.vec_env import VecEnv
from tfppo.envs.vectorizer import Outcome
from tfppo.errors import EnvError, UsageError

#: By reason, the settings that must keep their defaults.
_REFUSED = {
    "it is no Python environment": ("wrappers", "save_video_interval"),
    "its agents' episodes overlap": ("nepisodes", "opponent", "practice_steps"),
    "it has no info, and its statistics are always logged": (
        "info_keys",
        "input_keys",
        "extra_keys",
        "constraints",
        "duration_key",
    ),
    "its rewards are single numbers": ("reward_weights",),
    "a build that fails is not launched again": ("env_restarts",),
    "it has its own behaviours and groups": ("policy_groups", "team_reward", "agent_id"),
}
#: The preset's `nsteps` is for this many decisions in a step. Fewer get longer rollouts.
_USUAL_DECISIONS = 32
#: How ML-Agents summarises a statistic, by the number of the method. Any other is a mean.
_SUMMARIES: dict[int, Callable[[list[float]], float]] = {1: lambda values: values[-1], 2: sum}


def open_builds(recipe: EnvRecipe, user: Config, rank: int = 0, actor_only: bool = False) -> VecEnv:
    """For an actor alone, the settings are resolved already, and one build is enough."""
    config = user.replace(num_env=1) if actor_only else _checked(presets.resolve(user, "unity"))
    seeds = config.seeds("evaluation") if actor_only else config.seeds("envs", rank)
    rng = np.random.default_rng(seeds)
    scenes: list[Scene] = [recipe.make() for _ in range(config.num_env)]
    first = scenes[0]
    if not first.command and len(scenes) * config.num_workers > 1:
        raise UsageError("There is only one editor. Drop `num_env` and `num_workers`, or build.")
    with contextlib.ExitStack() as closing:
        for scene in scenes:
            closing.callback(scene.close)
            scene.launch(config.env_timeout, rank * (config.num_env + 1))
        for scene in scenes:
            scene.greet(int(rng.integers(2**31)))
        first.probe(rng)
        roster = Roster(first)
        specs = _specs(first, roster, config.select(InputSettings, actor_only=actor_only))
        if not actor_only:
            if "nsteps" not in user.given and config.nsteps:
                longer = max(1, round(_USUAL_DECISIONS / first.deciding / config.num_env))
                user = user.replace(nsteps=config.nsteps * longer)
            user = user if first.command else user.replace(single_instance=True)
            config, specs = resolve(
                user, first, recipe, lambda x: _specs(first, roster, x.select(InputSettings))
            )
        steps = {name: TimeStep(spec, len(scenes)) for name, spec in specs.items()}
        limit = config.max_episode_steps or NO_LIMIT
        builds = Builds([Lanes(x, i, steps, roster, limit) for i, x in enumerate(scenes)], steps)
        envs = UnityVecEnv(builds, recipe, config, seeds, config.max_episode_steps)
        closing.pop_all()
    return envs


def _checked(config: Config) -> Config:
    for reason, names in _REFUSED.items():
        for name in (x for x in names if getattr(config, x) != SETTINGS[x].default):
            raise UsageError(f"`{name}` cannot be used with a Unity scene: {reason}.")
    if config.vectorizer != "auto":
        raise UsageError("Unity's builds always run side by side, here. Drop `vectorizer`.")
    if config.single_instance and config.num_env > 1:
        raise UsageError("`single_instance` allows one copy. Drop it, or set `num_env=1`.")
    return config


def _specs(scene: Scene, roster: Roster, settings: InputSettings) -> Specs:
    """The teams of a behaviour share its policy, as they share its model in the game."""
    lanes, specs = collections.defaultdict(list), {}
    for name in scene.possible_agents:
        lanes[re.sub(r"[^\w-]", "_", name.partition("?")[0]) or "_"].append(name)
    for policy, names in lanes.items():
        behavior, own = roster.behaviors[names[0]], settings
        if any(roster.behaviors[name] != behavior for name in names):
            raise UsageError(f"The teams of {policy} differ in sensors or actions. Rename one.")
        info = {MASK: np.ones(sum(behavior.branches))} if behavior.branches else {}
        grouped = not scene.grouped.isdisjoint(names)
        if grouped and settings.centralized_critic:
            info[GROUP] = roster.view(True, [])
            private = (*settings.critic_inputs, GROUP)
            own = dataclasses.replace(settings, input_keys=(GROUP,), critic_inputs=private)
        seen, agents = behavior.observation_space, tuple(map(roster.label, names))
        more = {"agents": agents, "outlives": grouped, "sensors": behavior.shapes}
        specs[policy] = describe(
            seen, behavior.action_space, seen.sample(), info, None, own, **more
        )
    require_named_inputs(specs, settings)
    return specs


class Builds:
    """The `Vectorizer`. Each build gets its actions before any is waited for."""

    replayable = replaces = False

    def __init__(self, lanes: list[Lanes], time_steps: dict[str, TimeStep]) -> None:
        self.lanes, self.time_steps = lanes, time_steps

    def reset(self, keys: Sequence[int], episodes: Sequence[int]) -> Outcome:
        numbers = itertools.count()
        for each in self.lanes:
            each.reset(numbers)
        self._receive()
        return Outcome([], {}, [])

    def step(self, running: np.ndarray | None, starts: object, wait: bool) -> Outcome:
        for each in self.lanes:
            each.send()
        return Outcome(self._receive(), {}, [])

    def _receive(self) -> list[Episode]:
        for step in self.time_steps.values():
            step.signals[:] = 0
        return [episode for each in self.lanes for episode in each.receive()]

    def each(self, method: str, arguments: Mapping[int, tuple[Any, ...]]) -> dict[int, Any]:
        """Any name may be set, since a scene does not say which parameters it reads."""

        def ask(scene: Scene, name: str = "", *values: Any) -> Any:
            known = scene.parameters | {x: getattr(scene, x) for x in ("parameters", "time_scale")}
            if method == "set":
                return scene.set(name, *values)
            if method in ("get", "call") and name not in known:
                raise AttributeError(f"No parameter {name} has been set in this Unity scene.")
            return {"get": known.get(name), "call": (known.get(name), {})}.get(method)

        return {i: ask(self.lanes[i].scene, *each) for i, each in arguments.items()}

    def share_variables(self) -> None:
        """A build reads none of Python's."""

    def halt(self) -> None:
        """Nothing is ever under way."""

    def close(self) -> None:
        for each in self.lanes:
            each.scene.close()


class UnityVecEnv(VecEnv):
    """A scene never ends. Its episodes are those of its agents."""

    vectorizer: Builds

    @property
    def seats(self) -> list[str]:
        return []

    def count(self, running: np.ndarray | None) -> int:
        return self.num_env

    def unseen_info_keys(self) -> tuple[set[str], set[str]]:
        return set(), set()

    def reset(self) -> None:
        super().reset()
        self.statistics()  # They are of episodes that do not count.

    def statistics(self) -> dict[str, float]:
        values = collections.defaultdict(list)
        for scene in (each.scene for each in self.vectorizer.lanes):
            for name, value, method in scene.statistics:
                values[name, method].append(value)
            scene.statistics = []
        return {
            f"info/{name}": _SUMMARIES.get(method, statistics.fmean)(each)
            for (name, method), each in values.items()
        }

    def play_episodes(
        self, count: int, step: Callable[[np.ndarray], list[Episode]], limit: int
    ) -> list[Episode]:
        """The first `count` to begin, because the first to finish are the short ones."""
        episodes: list[Any] = []
        deadline, running = self.clock + limit, np.ones(self.num_env, bool)
        while len(episodes) < count:
            if ended := [x for x in step(running) if vars(x)["number"] < count]:
                episodes, deadline = episodes + ended, self.clock + limit
            if self.clock >= deadline:
                raise EnvError(
                    f"An agent's episode has not ended after {limit:,} steps. Give it a time limit "
                    "with `max_episode_steps`, or raise `episode_limit`."
                )
        return episodes
