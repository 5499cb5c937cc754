"""Behaviour cloning: demonstrations fill a buffer, and the usual learner trains on it."""

import dataclasses
import itertools
import math
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfppo.backend.programs import Execution
from tfppo.config import Config
from tfppo.envs.episodes import Episode
from tfppo.errors import UsageError
from tfppo.imitation.demonstrations import Demonstrations
from tfppo.imitation.sources import DemonstrationsLike, read_arrays
from tfppo.maths import advantages
from tfppo.maths.moments import power_sums
from tfppo.networks.heads import LOG_STD_RANGE
from tfppo.networks.inputs.normalizer import CLIP
from tfppo.networks.policy import Policy
from tfppo.networks.row_noise import DROPOUT_SEED, draw_seeds
from tfppo.ppo.learner import Learner
from tfppo.ppo.terms import LossTerm, Objective, Outputs, Tensors
from tfppo.rollout import Rollout
from tfppo.rollouts.actor import stray_task
from tfppo.rollouts.batches import BatchSettings
from tfppo.rollouts.layout import make_buffers
from tfppo.rollouts.pieces import Pieces
from tfppo.rollouts.value_pass import ValuePass

#: A controller that never varies would drive `log_std` down, and PPO could then not explore.
_LEAST_LOG_STD = -2.0
#: A bounded distribution has no density at its ends, so actions stay within this share of them.
_INSIDE = 0.99


class Likelihood(Objective):
    """The negative log-probability of the rows' actions, and how near the policy's mode comes."""

    @staticmethod
    def names(groups: Mapping[str, slice]) -> list[str]:
        return ["policy_loss", "accuracy", "action_error"]

    def __call__(self, rows: Rollout, outputs: Outputs) -> Tensors:
        loss, mode = -outputs.distribution.log_prob(rows.action), outputs.distribution.mode()
        values = dict.fromkeys(self.names(self.groups), tf.zeros_like(loss))
        if "discrete" in mode:
            right = tf.reduce_all(mode["discrete"] == rows.action["discrete"], axis=1)
            values["accuracy"] = tf.cast(right, tf.float32)
        if "continuous" in mode:
            bounds = outputs.policy.spec.actions
            played = tf.clip_by_value(mode["continuous"], bounds.low, bounds.high)
            error = tf.stop_gradient(played - rows.action["continuous"])
            values["action_error"] = tf.reduce_mean(tf.abs(error), axis=1)
        return values | {"policy_loss": loss}


class Cloning:
    """Fits `policy` to `data`, in pieces of at most `capacity` × `lanes` rows.

    To a `Learner` it is what a collector is: the source of a buffer's rows.
    """

    def __init__(
        self, policy: Policy, data: Demonstrations, config: Config, capacity: int, lanes: int
    ) -> None:
        self._policy, self._data = policy, _for_policy(data, policy)
        rng = np.random.default_rng(config.seeds("imitation"))
        self._training, self._held_out = _split(data, config.imitation_holdout, rng)
        # Demonstrations say nothing of durations, objectives or costs.
        lacking = data.missing or config.duration_key or config.reward_weights
        self._fits_critic = data.rewards is not None and not lacking
        self.config = self._settings(config)
        #: The buffer's keys that follow from the rewards, and how far `run` has come.
        self._returns: dict[str, np.ndarray] = {}
        self._progress: dict[str, Any] = {}

        lanes = min(lanes, len(self._training)) if policy.state_sizes else lanes
        capacity = min(capacity, len(self._lay_out(self._training, lanes, rng)))
        execution, batches = config.select(Execution), self.config.select(BatchSettings)
        buffers = make_buffers(policy, capacity, lanes, execution.buffer_device, acts=False)
        self._buffer = buffers[0]
        estimators = advantages.gae, advantages.gae
        self._pass = ValuePass(policy, *buffers, *estimators, batches, execution, Pieces())
        self.value_passes = {"imitation": self._pass}
        self.loss_terms: dict[str, list[LossTerm]] = {"imitation": []}
        self.timesteps, self.episodes = 0, list[Episode]()

    @classmethod
    def of(cls, learner: Learner, source: DemonstrationsLike, config: Config) -> "Cloning":
        """Reads and checks the demonstrations for the `learner`'s policy, which is not changed."""
        data = Demonstrations.of(read_arrays(source, config.safe_mode), learner.policy.spec)
        return cls(learner.policy, data, config, learner.buffer.capacity, learner.buffer.lanes)

    def run(
        self,
        epochs: int,
        should_stop: Callable[[], bool] = lambda: False,
        saved: Mapping[str, Any] | None = None,
    ) -> dict[str, float] | None:
        """Trains, and returns the fit on the held-out episodes, or else on those trained on.

        It returns None if `should_stop` says so after a piece. Given the `state` of that moment as
        `saved`, and the policy's weights as they were, it goes on exactly.
        """
        start = saved or self._begin()
        if start["checksum"] != _checksum(self._data):
            raise UsageError(
                "The demonstrations have changed since cloning was interrupted. Put them back, or "
                "start a new run."
            )
        self._set_returns(start["reward_scale"])
        learner = Learner(self, losses=(), objective=Likelihood)
        if saved:
            learner.restore(saved["optimizer"])
            learner.rng.bit_generator.state = saved["minibatches"]
            for variable, value in zip(self._pass.memory, saved["memory"], strict=True):
                variable.assign(value)
        for epoch in range(start["epoch"], epochs):
            skipped = start["piece"] if epoch == start["epoch"] else 0
            for piece, count in self._pieces(self._training, epoch, skipped):
                if epoch < 0:
                    learner.update_normalizers()
                else:
                    learner.update(remaining=1 - (epoch + piece / count) / epochs)
                if should_stop():
                    self._progress = {**start, "epoch": epoch, "piece": piece + 1} | {
                        "optimizer": learner.state(),
                        "minibatches": learner.rng.bit_generator.state,
                        "memory": [each.numpy() for each in self._pass.memory],
                    }
                    return None
        for layer, weights in zip(self._layers_without_data(), start["unseen"], strict=True):
            layer.set_weights(weights)
        self._fit_log_std(learner)
        report = self._fit(learner, self._held_out or self._training)
        return report | {"episodes": len(self._training), "held_out_episodes": len(self._held_out)}

    def state(self) -> dict[str, Any]:
        """Where `run` was stopped."""
        return self._progress

    def _begin(self) -> dict[str, Any]:
        """Starts the rewards' normaliser. Epoch −1 starts the others."""
        unseen, scale = [each.get_weights() for each in self._layers_without_data()], None
        if self._data.rewards is not None and (normalizer := self._policy.reward_normalizer):
            running = self._data.running_returns(self._rewards(), self.config.gamma)
            normalizer.absorb(power_sums(running, tf.ones(()), axis=0))
            scale = float(normalizer.scale.numpy())
        start = {"checksum": _checksum(self._data), "reward_scale": scale, "unseen": unseen}
        return start | {"epoch": -1, "piece": 0}

    def _rewards(self) -> np.ndarray:
        config, rewards = self.config, np.asarray(self._data.rewards)
        return config.reward_scale * (np.sign(rewards) if config.clip_rewards else rewards)

    def _set_returns(self, scale: float | None) -> None:
        """The critic's targets, in the units that PPO trains on. `scale` is the normaliser's."""
        if self._data.rewards is None:
            return
        rewards, gamma = self._rewards(), self.config.gamma
        if scale is not None:
            self._returns["running_return"] = self._data.running_returns(rewards, gamma)
            rewards = np.clip(rewards * scale, -CLIP, CLIP)
        self._returns["target"] = targets = self._data.targets(rewards, gamma)
        if self._fits_critic:  # Large targets would dominate the loss.
            variance = float(targets.var()) if self.config.value_normalizer == "none" else 1.0
            self.config = self.config.replace(vf_coef=0.5 / max(1.0, variance))

    def _fit_log_std(self, learner: Learner) -> None:
        """Sets each `log_std` to the size of the clone's errors, which Adam is too slow to reach.

        The loss's derivative by it is 1 − mean(z²), where z is an error in deviations.
        """
        policy, buffer = self._policy, self._buffer
        weights: list[keras.Variable] = [expert.policy_head.log_std for expert in policy.experts]
        places = {id(variable): i for i, variable in enumerate(policy.trainable_variables)}
        fitted = {expert: places[id(x)] for expert, x in enumerate(weights) if id(x) in places}
        if not fitted:
            return
        learner.config = learner.config.replace(max_grad_norm=None)
        gradients, rows = [], []
        for _ in self._pieces(self._training):
            gradient = learner.gradient()[0]
            gradients.append({expert: gradient[place].numpy() for expert, place in fitted.items()})
            rows.append(np.bincount(buffer["expert"].numpy()[buffer.valid()], None, len(weights)))
        least = min(_LEAST_LOG_STD, self.config.initial_log_std)
        for expert in fitted:
            if any(counts := [each[expert] for each in rows]):
                squares = 1 - np.average([each[expert] for each in gradients], 0, counts)
                best = weights[expert].numpy() + np.log(np.maximum(squares, 1e-12)) / 2
                weights[expert].assign(np.clip(best, least, LOG_STD_RANGE[1]))

    def _fit(self, learner: Learner, episodes: Sequence[np.ndarray]) -> dict[str, float]:
        pieces, counts, targets, values = [], [], [], []
        for _ in self._pieces(episodes):
            valid = self._buffer.valid()
            pieces.append(learner.statistics())
            counts.append(valid.sum())
            targets.append(self._buffer["target"].numpy()[valid])
            values.append(self._buffer["value"].numpy()[valid])

        def mean(name: str) -> float:
            return float(np.average([piece[f"loss/{name}"] for piece in pieces], weights=counts))

        actions, report = self._policy.spec.actions, {"log_prob": -mean("policy_loss")}
        report |= {"accuracy": mean("accuracy")} if actions.heads else {}
        report |= {"action_error": mean("action_error")} if actions.size else {}
        target, value = np.concatenate(targets), np.concatenate(values)
        if self._fits_critic and target.var() > 0:
            report["explained_variance"] = float(1 - (target - value).var() / target.var())
        return report

    def _pieces(
        self, episodes: Sequence[np.ndarray], epoch: int = 0, skipped: int = 0
    ) -> Iterator[tuple[int, int]]:
        """Fills the buffer with one piece after another. Yields its index, and their count."""
        buffer, rng = self._buffer, np.random.default_rng(self.config.seeds(f"imitation {epoch}"))
        table = self._lay_out(episodes, buffer.lanes, rng)
        table = np.pad(table, [(0, -len(table) % buffer.capacity), (0, 0)], constant_values=-1)
        pieces = table.reshape(-1, buffer.capacity, buffer.lanes)
        seeds = draw_seeds(rng, pieces.shape)
        for index in range(skipped, len(pieces)):
            rows, valid = np.maximum(pieces[index], 0), pieces[index] >= 0
            first = self._data.first[rows]
            first[0] |= index == 0
            keys = self._data.take(rows) | {"first": first, "valid": valid, "active": valid}
            if self._policy.has_dropout:
                keys[f"observation/{DROPOUT_SEED}"] = seeds[index]
            for key, values in keys.items():
                buffer.assign(key, values)
            buffer.size = buffer.capacity
            self._pass.complete(np.zeros(buffer.lanes, bool))
            for key, values in self._returns.items():
                buffer.assign(key, values[rows])
            yield index, len(pieces)

    def _lay_out(
        self, episodes: Sequence[np.ndarray], lanes: int, rng: np.random.Generator
    ) -> np.ndarray:
        """[time, lanes]: shuffled row numbers, or −1. With memory, lanes hold whole episodes."""
        if not self._policy.state_sizes:
            rows = rng.permutation(np.concatenate(episodes))
            return np.pad(rows, (0, -len(rows) % lanes), constant_values=-1).reshape(-1, lanes)
        columns: list[list[int]] = [[] for _ in range(lanes)]
        for index in rng.permutation(len(episodes)):
            min(columns, key=len).extend(episodes[index].tolist())
        return np.array(list(itertools.zip_longest(*columns, fillvalue=-1)))

    def _settings(self, config: Config) -> Config:
        """PPO's own, less all that is about the policy that acted."""
        coefficients = config.expert_loss_coefs or [1] * len(self._policy.experts)
        chosen = range(len(coefficients)) if config.train_experts is None else config.train_experts
        rate = f"lambda f: {config.imitation_lr!r} * f"
        unset = ("target_kl", "adaptive_kl", "expert_ent_coefs", "expert_vf_coefs")
        return config.replace(
            **dict.fromkeys(unset),
            noptepochs=1,
            minibatch_size=config.imitation_batch_size,
            lr=rate,
            critic_lr=rate if self._policy.separate_critic else None,
            expert_loss_coefs=[float(x > 0 and i in chosen) for i, x in enumerate(coefficients)],
            vf_coef=0,
            ent_coef=0,
            kl_coef=0,
            constraints={},
            reference_path=None,
            clip_value=False,
            recompute_advantages=False,
        )

    def _layers_without_data(self) -> Iterator[keras.Layer]:
        """Those that would follow the zeros which stand for what the demonstrations lack."""
        policy = self._policy
        layers: list[keras.Layer | None] = []
        for expert in policy.experts:
            layers += [expert.preprocessors[name].normalizer for name in self._data.missing]
            layers += [] if self._fits_critic else [expert.value_head]
            layers.append(expert.streams)
        layers += [policy.reward_normalizer] if self._data.rewards is None else []
        return filter(None, layers)


def describe(report: Mapping[str, float]) -> str:
    """The result of `Cloning.run`, in a line."""
    held_out = report["held_out_episodes"]
    where = f"{held_out} that were held out" if held_out else "the same, as none were held out"
    fit = ", ".join(f"{name} {x:.3g}" for name, x in report.items() if "episodes" not in name)
    critic = "" if "explained_variance" in report else " The critic was not fitted."
    return f"Cloned {report['episodes']} episode(s). On {where}: {fit}.{critic}"


def _checksum(data: Demonstrations) -> list[int]:
    arrays = [*data.keys.values(), data.first, data.terminated, data.rewards]
    return [zlib.crc32(np.ascontiguousarray(each).data) for each in arrays if each is not None]


def _for_policy(data: Demonstrations, policy: Policy) -> Demonstrations:
    if len(policy.experts) > 1:
        seen = data.take(np.arange(len(data.first)))
        if stray := stray_task(policy, Rollout.from_keys(seen).observation, True):
            raise UsageError(f"Row {stray[0]} of the demonstrations {stray[1]}.{stray[2]}")
    actions = policy.spec.actions
    if not (actions.size and policy.continuous.bounded):
        return data
    margin = (1 - _INSIDE) * (actions.high - actions.low) / 2
    inside = data.keys["action/continuous"].clip(actions.low + margin, actions.high - margin)
    return dataclasses.replace(data, keys=data.keys | {"action/continuous": inside})


def _split(
    data: Demonstrations, share: float, rng: np.random.Generator
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """The episodes to train on, and those held out. Of a single episode, its end is held out."""
    episodes = data.episodes
    if len(episodes) == 1 and 0 < (count := int(share * len(data.first))) < len(data.first):
        return [episodes[0][:-count]], [episodes[0][-count:]]
    count = min(math.ceil(round(share * len(episodes), 3)), len(episodes) - 1)
    shuffled = [episodes[i] for i in rng.permutation(len(episodes))]
    return shuffled[count:], shuffled[:count]
