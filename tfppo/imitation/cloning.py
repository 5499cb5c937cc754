"""Behaviour cloning: demonstrations fill a buffer, and the usual learner trains on it."""

import dataclasses
import heapq
from collections.abc import Iterator, Mapping, Sequence

import keras
import numpy as np
import tensorflow as tf

from tfppo.backend.programs import Execution
from tfppo.config import Config
from tfppo.errors import UsageError
from tfppo.imitation import returns
from tfppo.imitation.demonstrations import Demonstrations
from tfppo.maths import advantages
from tfppo.maths.moments import power_sums
from tfppo.networks.normalizer import CLIP
from tfppo.networks.policy import Policy
from tfppo.networks.row_noise import DROPOUT_SEED, draw_seeds
from tfppo.ppo.learner import Learner
from tfppo.ppo.terms import LossTerm, Objective, Outputs, Tensors
from tfppo.rollout import Rollout
from tfppo.rollouts.actor import stray_task
from tfppo.rollouts.batches import BatchSettings, ceil_div
from tfppo.rollouts.layout import make_buffers
from tfppo.rollouts.value_pass import ValuePass

#: A controller that never varies would drive `log_std` down, and PPO could then not explore.
_LEAST_LOG_STD = -1.5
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
        self._rng = np.random.default_rng(config.seeds("imitation"))
        self._training, self._held_out = _split(data, config.imitation_holdout, self._rng)
        self.fits_critic = data.rewards is not None and not data.missing
        self._extras = self._fit_rewards(config) if data.rewards is not None else {}
        self.config = self._settings(config)

        lanes = min(lanes, len(self._training)) if policy.state_sizes else lanes
        capacity = min(capacity, len(self._lay_out(self._training, lanes)))
        execution, batches = config.select(Execution), self.config.select(BatchSettings)
        buffers = make_buffers(policy, capacity, lanes, execution.buffer_device, acts=False)
        self._buffer = buffers[0]
        self._pass = ValuePass(policy, *buffers, advantages.gae, config.gamma, batches, execution)
        self.value_passes = {"imitation": self._pass}
        self.loss_terms: dict[str, list[LossTerm]] = {"imitation": []}

    def run(self, epochs: int) -> dict[str, float]:
        """Trains, and returns the fit on the held-out episodes, or else on those trained on."""
        learner = Learner(self, losses=(), objective=Likelihood)
        unseen = [(each, each.get_weights()) for each in self._layers_without_data()]
        for _ in self._pieces(self._training):
            learner.update_normalizers()
        for epoch in range(epochs):
            for done in self._pieces(self._training):
                learner.update(remaining=1 - (epoch + done) / epochs)
        for layer, weights in unseen:
            layer.set_weights(weights)
        report = self._fit(learner, self._held_out or self._training)
        least = min(_LEAST_LOG_STD, self.config.initial_log_std)
        for expert in self._policy.experts:
            if (log_std := expert.policy_head.log_std) is not None:
                log_std.assign(tf.maximum(log_std.value, least))
        return report | {"episodes": len(self._training), "held_out_episodes": len(self._held_out)}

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
        if self.fits_critic and target.var() > 0:
            report["explained_variance"] = float(1 - (target - value).var() / target.var())
        return report

    def _pieces(self, episodes: Sequence[np.ndarray]) -> Iterator[float]:
        """Fills the buffer with one piece after another. Yields the share that came before it."""
        buffer = self._buffer
        table = self._lay_out(episodes, buffer.lanes)
        table = np.pad(table, [(0, -len(table) % buffer.capacity), (0, 0)], constant_values=-1)
        for start in range(0, len(table), buffer.capacity):
            piece = table[start : start + buffer.capacity]
            rows, valid = np.maximum(piece, 0), piece >= 0
            first = self._data.first[rows] | ((start + np.arange(len(piece)) == 0)[:, None])
            keys = self._data.take(rows) | {"first": first, "valid": valid, "active": valid}
            if self._policy.has_dropout:
                keys[f"observation/{DROPOUT_SEED}"] = draw_seeds(self._rng, rows.shape)
            for key, values in keys.items():
                buffer.assign(key, values)
            buffer.size = buffer.capacity
            self._pass.complete(np.zeros(buffer.lanes, bool))
            for key, values in self._extras.items():
                buffer.assign(key, values[rows])
            yield start / len(table)

    def _lay_out(self, episodes: Sequence[np.ndarray], lanes: int) -> np.ndarray:
        """[time, lanes]: shuffled row numbers, or −1. With memory, lanes hold whole episodes."""
        if not self._policy.state_sizes:
            rows = self._rng.permutation(np.concatenate(episodes))
            return np.pad(rows, (0, -len(rows) % lanes), constant_values=-1).reshape(-1, lanes)
        shortest, placed = [(0, lane) for lane in range(lanes)], []
        for rows in (episodes[i] for i in self._rng.permutation(len(episodes))):
            time, lane = shortest[0]
            placed.append((time, lane, rows))
            heapq.heapreplace(shortest, (time + len(rows), lane))
        table = np.full((max(shortest)[0], lanes), -1)
        for time, lane, rows in placed:
            table[time : time + len(rows), lane] = rows
        return table

    def _fit_rewards(self, config: Config) -> dict[str, np.ndarray]:
        """Starts the rewards' normaliser, and returns the buffer's keys that follow from them."""
        rewards, keys = np.asarray(self._data.rewards), {}
        rewards = config.reward_scale * (np.sign(rewards) if config.clip_rewards else rewards)
        if normalizer := self._policy.reward_normalizer:
            keys["running_return"] = running = returns.running_returns(
                self._data, rewards, config.gamma
            )
            normalizer.absorb(power_sums(running, tf.ones(()), axis=0))
            rewards = np.clip(rewards * normalizer.scale.numpy(), -CLIP, CLIP)
        return keys | {"target": returns.targets(self._data, rewards, config.gamma)}

    def _settings(self, config: Config) -> Config:
        """PPO's own, less all that is about the policy that acted."""
        value_weight = float(self.fits_critic)
        if self.fits_critic and config.value_normalizer == "none":
            value_weight /= max(1.0, float(self._extras["target"].var()))  # Or it would dominate.
        rate = f"lambda f: {config.imitation_lr!r} * f"
        unset = ("target_kl", "adaptive_kl", "expert_ent_coefs", "expert_vf_coefs")
        return config.replace(
            **dict.fromkeys(unset),
            noptepochs=1,
            minibatch_size=config.imitation_batch_size,
            lr=rate,
            critic_lr=rate if self._policy.separate_critic else None,
            vf_coef=0.5 * value_weight,
            ent_coef=0,
            kl_coef=0,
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
            layers += [] if self.fits_critic else [expert.value_head]
        layers += [policy.reward_normalizer] if self._data.rewards is None else []
        return filter(None, layers)


def describe(report: Mapping[str, float]) -> str:
    """The result of `Cloning.run`, in a line."""
    held_out = report["held_out_episodes"]
    where = (
        f"On {held_out} that were held out" if held_out else "On the same, as none were held out"
    )
    fit = ", ".join(f"{name} {x:.3g}" for name, x in report.items() if "episodes" not in name)
    critic = "" if "explained_variance" in report else " The critic was not fitted."
    return f"Cloned {report['episodes']} episode(s). {where}: {fit}.{critic}"


def _for_policy(data: Demonstrations, policy: Policy) -> Demonstrations:
    if len(policy.experts) > 1:
        seen = data.take(np.arange(len(data.first))) if data.spec.frame_stack > 1 else data.keys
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
    count = min(ceil_div(round(1000 * share * len(episodes)), 1000), len(episodes) - 1)
    shuffled = [episodes[i] for i in rng.permutation(len(episodes))]
    return shuffled[count:], shuffled[:count]
