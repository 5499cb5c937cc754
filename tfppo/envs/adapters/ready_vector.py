"""Vector environments that step their own copies: Gymnasium's, ALE's and EnvPool's."""

import contextlib
import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from tfppo.envs import wrappers
from tfppo.envs.adapters import discovery, kinds
from tfppo.envs.adapters.agent_slot import AgentSlot
from tfppo.envs.adapters.base import EpisodeSettings, track
from tfppo.envs.checks import conform
from tfppo.envs.episodes import Episode
from tfppo.envs.spaces import MASK, assemble, leaves, without
from tfppo.envs.time_step import TimeStep
from tfppo.envs.vectorizer import Outcome
from tfppo.errors import EnvError, UsageError

#: The `info` of all copies: one with a batch under each key, or a list with one per copy.
Infos = Mapping[str, Any] | list[Mapping[str, Any]]


class GymnasiumVectorizer:
    """The `Vectorizer` for a ready vector environment, in any of the three autoreset modes.

    An ending and the next start share a step. Where an ended copy cannot be reset on its own, its
    lane sits out the reset step. Where it can, every episode gets a seed, so it can be replayed: a
    copy that should wait is stepped with the rest, unseen, and begins its episode again afterwards.
    """

    replaces = False

    def __init__(
        self, env: VectorEnv, inputs: discovery.InputSettings, settings: EpisodeSettings, seed: int
    ) -> None:
        self.env: kinds.Env = env
        self._settings, inner = settings, env.unwrapped
        mode = getattr(inner, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
        self._mode = AutoresetMode(mode or AutoresetMode.NEXT_STEP)
        #: Without shared memory, Gymnasium's workers spend a step resetting even after a reset.
        self._always_resets = isinstance(inner, AsyncVectorEnv) and not inner.shared_memory
        resets_on_request = type(env) in (SyncVectorEnv, AsyncVectorEnv) and not self._always_resets
        if self._mode == AutoresetMode.NEXT_STEP and resets_on_request:
            self._mode = AutoresetMode.DISABLED  # A masked reset takes the reset step's place.
        self._masks = masks = _mask_method(inner)

        spaces = env.single_observation_space, env.single_action_space
        discovery.check_spaces(*spaces, inputs)
        if any(x.among for x in leaves(without(spaces[0], inputs.drop_inputs), "observation")):
            raise UsageError(
                f"A Sequence or a Graph cannot come through {type(env).__name__}. Pass an id or a "
                "factory, with `vectorizer='process'` for workers."
            )
        observations, infos = env.reset(seed=seed)
        first, method = _at(observations, 0), (lambda: masks()[0]) if masks else None
        info, applied = _row(infos, 0), _wrappers_of(env)
        spec = discovery.describe(*spaces, first, info, method, inputs, wrappers=applied)
        # Under a mask, the unseen steps of a waiting copy might be illegal.
        singly = getattr(env, "seeds_singly", resets_on_request) and not spec.mask_source
        self.replayable = bool(singly and settings.reseed_episodes)
        if "state" in set(inputs.critic_inputs) - spec.keys and not inputs.actor_only:
            raise UsageError(
                "`critic_inputs='state'` cannot reach into a vector environment. Pass an id or a "
                "factory, or put the state into the observation or the info."
            )
        discovery.require_named_inputs({discovery.SOLO: spec}, inputs)
        self._step = TimeStep(spec, env.num_envs)
        self.time_steps = {discovery.SOLO: self._step}
        self._slots = [AgentSlot(self._step, lane) for lane in range(env.num_envs)]
        #: The copies whose next step is a reset.
        self._resetting = np.zeros(env.num_envs, bool)
        #: Those that were to wait in the latest step.
        self._waited = np.zeros(env.num_envs, bool)
        self._returns = np.zeros(env.num_envs)
        self._lengths = np.zeros(env.num_envs, np.int64)
        self._lives = np.zeros(env.num_envs, np.int64)
        self._trackers = [settings.info_tracker() for _ in self._slots]
        self._ledgers = [x for slot in self._slots if (x := settings.ledger({"": slot}))]

    def reset(self, keys: Sequence[int], episodes: Sequence[int]) -> Outcome:
        self._keys, self._episodes = keys, np.array(episodes)
        seeds = self._seeds()
        # Gymnasium's own take a seed per copy. Others take one, and count up from it or share it.
        each = self.replayable or isinstance(self.env.unwrapped, SyncVectorEnv | AsyncVectorEnv)
        observations, infos = self.env.reset(seed=seeds if each else seeds[0])
        self._waited[:] = False
        resetting = self._resetting & self._always_resets
        self._step.signals[:] = (0, False, False, True, True, True)
        self._step.acting[:] = self._step.active[:] = ~resetting
        self._returns[:], self._lengths[:], self._lives[:] = 0, 0, 0
        for tracker in self._trackers:
            tracker.finish()
        for ledger in self._ledgers:
            ledger.finish()
        self._show(observations, infos)
        return Outcome([], {}, [])

    def step(self, running: np.ndarray | None, starts: object, wait: bool) -> Outcome:
        """Steps every copy, but reports only the `running` ones' episodes."""
        step = self._step
        waiting = np.zeros(step.lanes, bool) if running is None else ~running & self.replayable
        self._restart(self._waited & ~waiting)
        parts = (array.copy() for array in step.action.values())
        action = assemble(step.spec.action_space, parts)
        observations, rewards, terminated, truncated, infos = self.env.step(action)
        infos = infos if isinstance(infos, list) else kinds.checked_info(infos, "step")
        played = step.acting & ~waiting
        terminated = self._per_copy(terminated, "terminated").astype(bool) & step.acting
        over = (terminated | self._per_copy(truncated, "truncated").astype(bool)) & step.acting
        terminated, ended = terminated & played, over & played
        numbers = np.zeros(step.lanes) if self._ledgers else self._per_copy(rewards, "reward")
        for ledger in self._ledgers:
            ledger.clear()

        read = played if self._settings.info_keys or step.extras else ended
        for lane in np.flatnonzero(read).tolist():
            info = _row(infos, lane)
            if ended[lane] and self._mode == AutoresetMode.SAME_STEP:
                info = info.get("final_info", info)
            if self._ledgers:
                numbers[lane] = self._ledgers[lane].note_step(_at(rewards, lane), info)
            self._slots[lane].write_extras(info)
            track(self._trackers[lane], [(self._slots[lane], info)])
            if ended[lane] and not terminated[lane]:
                self._slots[lane].write(step.final, self._final(observations, infos, lane), info)
        step.reward[:] = numbers = np.where(played, numbers, 0)
        self._returns += numbers
        self._lengths += played
        episodes = [self._finish(lane) for lane in np.flatnonzero(ended).tolist()]

        died = self._settings.episodic_life and self._lost_life(infos, ended | waiting)
        step.terminated[:], step.ended[:] = terminated | died, ended | died
        self._resetting = ended & (self._mode == AutoresetMode.NEXT_STEP)
        step.acting[:] = step.active[:] = ~self._resetting
        step.first[:] = step.ended | ~played
        restarted = over & (self.replayable or self._mode == AutoresetMode.DISABLED)
        hidden = restarted | waiting
        self._show(observations, infos, ~hidden if hidden.any() else None)
        self._episodes += ended
        self._restart(restarted)
        self._waited = waiting & ~restarted
        return Outcome([x for x in episodes if running is None or running[x.env]], {}, [])

    def each(self, method: str, arguments: Mapping[int, tuple[Any, ...]]) -> dict[int, Any]:
        """Goes through the vector environment's own `call`, which always reaches every copy."""
        if method == "info_names":
            return {i: (each.unseen, each.seen) for i, each in enumerate(self._trackers)}
        if method in ("carried", "recall"):
            return {}
        inner = self.env.unwrapped
        if not isinstance(inner, SyncVectorEnv | AsyncVectorEnv):
            raise UsageError(
                f"call, get_attr and set_attr cannot reach the copies in {type(inner).__name__}. "
                "Use `vectorizer='auto'`."
            )
        name, *rest = next(iter(arguments.values()))
        if method == "call":
            return {i: (x, {}) for i, x in enumerate(inner.call(name, *rest[0], **rest[1]))}
        has, problem = (
            inner.call("has_wrapper_attr", name),
            f"The environment has no attribute {name}.",
        )
        if method == "lacks":
            return {index: None if each else problem for index, each in enumerate(has)}
        values = {index: each[-1] for index, each in arguments.items()}
        if method == "get" or len(values) < inner.num_envs:
            if not all(has):  # Asking for it would end the workers.
                raise AttributeError(problem)
            old = dict(enumerate(inner.call("get_wrapper_attr", name)))
            values = old if method == "get" else old | values
        if method == "set":
            self._restart(self._waited & np.isin(range(inner.num_envs), list(arguments)))
            inner.set_attr(name, list(values.values()))
        return values

    def share_variables(self) -> None:
        """Whoever made the vector environment chose where its copies live."""

    def halt(self) -> None:
        """Nothing is ever under way."""

    def _seeds(self, lanes: np.ndarray | None = None) -> Any:
        """Gymnasium takes a list for all copies, and ALE an array for the `lanes` alone."""
        pairs = zip(self._keys, self._episodes.tolist(), strict=True)
        seeds = [int(np.random.SeedSequence(pair).generate_state(1)[0] >> 2) for pair in pairs]
        if not (self.replayable and hasattr(self.env, "seeds_singly")):
            return seeds
        return np.array(seeds) if lanes is None else np.array(seeds)[lanes]

    def _restart(self, lanes: np.ndarray) -> None:
        if lanes.any():
            self._waited &= ~lanes
            seed = self._seeds(lanes) if self.replayable else None
            observations, infos = self.env.reset(seed=seed, options={"reset_mask": lanes.copy()})
            self._show(observations, infos, lanes)

    def _per_copy(self, values: object, name: str) -> np.ndarray:
        try:
            return conform(values, (self._step.lanes,), np.dtype(float))
        except ValueError as error:
            raise self._step.error(0, f"and the others gave no {name} each ({error})") from None

    def _lost_life(self, infos: Infos, ended: np.ndarray) -> np.ndarray:
        lives = infos.get("lives", 0) if isinstance(infos, Mapping) else 0
        before, self._lives = self._lives, np.where(ended, 0, lives)
        return (self._lives > 0) & (self._lives < before)

    def _final(self, observations: Any, infos: Infos, lane: int) -> Any:
        if self._mode != AutoresetMode.SAME_STEP:
            return _at(observations, lane)
        try:
            if isinstance(infos, list):
                return infos[lane]["final_obs"]
            return _at(infos["final_obs"], lane)
        except KeyError:
            raise EnvError(
                f"Environment {lane} was truncated in SAME_STEP mode without info['final_obs']. "
                "Give it, or correct the vector environment's autoreset_mode."
            ) from None

    def _finish(self, lane: int) -> Episode:
        reward, length = float(self._returns[lane]), int(self._lengths[lane])
        streams = self._ledgers[lane].finish() if self._ledgers else {}
        episode = Episode(lane, reward, length, info=self._trackers[lane].finish(), streams=streams)
        self._returns[lane], self._lengths[lane] = 0, 0
        return episode

    def _show(self, observations: Any, infos: Infos, lanes: np.ndarray | None = None) -> None:
        step = self._step
        if lanes is None and not (step.spec.mask_source or step.spec.info_leaves or MASK in infos):
            try:
                for leaf in step.spec.observation_leaves:
                    array = step.inputs[leaf.name]
                    array[:] = conform(leaf.pick(observations), array.shape, array.dtype)
                return
            except (LookupError, TypeError, ValueError):
                pass  # Copy by copy, below, the one at fault is named.
        masks = self._masks() if self._masks and step.spec.mask_source == "method" else None
        for lane in np.flatnonzero(step.acting if lanes is None else lanes).tolist():
            method = None if masks is None else functools.partial(masks.__getitem__, lane)
            self._slots[lane].show(_at(observations, lane), _row(infos, lane), method)

    def close(self) -> None:
        with contextlib.suppress(AttributeError):  # ALE's has no `closed`.
            self.env.close()
        self.env = None  # ALE reports a leak if its own is still held at exit.


def replace_normalizers(env: VectorEnv) -> dict[str, bool]:
    """Switches off those of the vector environment and its copies. Returns their settings."""
    inner, *outer = kinds.layers(env)
    for part, name in {"Observation": "obs_rms", "Reward": "return_rms"}.items():
        learns = isinstance(inner, AsyncVectorEnv) and all(inner.call("has_wrapper_attr", name))
        if learns and f"<Normalize{part}<" in inner.call("__str__")[0]:
            problem = "it is inside an AsyncVectorEnv. Remove it, or pass the factory of one copy"
            raise wrappers.irreplaceable(part, problem)
    settings: dict[str, bool] = {}
    for own in [kinds.layers(each)[1:] for each in getattr(inner, "envs", ())] or [[]]:
        settings |= wrappers.replace_normalizers([*own, *outer])
    return settings


def _wrappers_of(env: VectorEnv) -> tuple[str, ...]:
    inner, *outer = kinds.layers(env)
    names = getattr(inner, "preprocessing", ())
    if isinstance(inner, SyncVectorEnv):
        outer = [*kinds.layers(inner.envs[0])[1:], *outer]
    elif isinstance(inner, AsyncVectorEnv):  # Only its description says what a copy is made of.
        text = inner.call("__str__")[0]
        found = re.findall(r"<(\w+)(?=<)", text)[::-1]["instance>" not in text :]
        known = vars(gymnasium.wrappers)
        names = [x for x in found if x not in known or wrappers.to_apply([known[x]])]
    return (*names, *wrappers.to_apply(wrappers.in_effect(outer)))


def _mask_method(env: VectorEnv) -> Callable[[], Any] | None:
    """What gives a mask per copy: the vector environment's `action_masks`, or its copies'."""
    if isinstance(env, SyncVectorEnv | AsyncVectorEnv) and all(
        env.call("has_wrapper_attr", "action_masks")
    ):
        return functools.partial(env.call, "action_masks")
    return getattr(env, "action_masks", None)


def _at(batch: Any, lane: int) -> Any:
    """One copy's value. None where a batch has no such row, which the slot then reports."""
    if isinstance(batch, Mapping):
        return {key: _at(part, lane) for key, part in batch.items()}
    if isinstance(batch, tuple) and not any(isinstance(part, str) for part in batch):
        return tuple(_at(part, lane) for part in batch)
    try:
        return batch[lane]
    except (IndexError, TypeError):
        return None


def _row(infos: Infos, lane: int) -> Mapping[str, Any]:
    """One copy's `info`. Gymnasium marks the copies that gave `key` in `_key`."""
    if isinstance(infos, list):
        return infos[lane]
    row = {}
    for key, values in infos.items():
        if not str(key).startswith("_") and (f"_{key}" not in infos or infos[f"_{key}"][lane]):
            if isinstance(values, Mapping):
                row[key] = _row(values, lane)
            elif np.ndim(values) and lane < len(values):
                row[key] = values[lane]
    return row
