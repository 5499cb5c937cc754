"""One whole update against a slow one in NumPy, in float64, with gradients by differences."""

import copy

import numpy as np
import pytest

from tests.ppo.toys import drift, flat, parts

LR, CLIP, ENTROPY, VALUE, LIMIT, EPOCHS, MINIBATCHES = 0.01, 0.2, 0.1, 0.5, 0.5, 2, 3


def reference_terms(weights, rows):
    kernel, bias, log_std, head_kernel, head_bias, value_kernel, value_bias = weights
    hidden = np.tanh(rows["observation/observation"] @ kernel + bias)
    logits, mean = np.split(hidden @ head_kernel + head_bias, [4], axis=1)
    odds = np.exp(logits) * rows["action_mask"]
    chance = odds / odds.sum(axis=1, keepdims=True)
    z = (rows["action/continuous"] - mean) / np.exp(log_std)
    log_prob = np.log(np.take_along_axis(chance, rows["action/discrete"], axis=1)[:, 0])
    log_prob += np.sum(-0.5 * z**2 - log_std - 0.5 * np.log(2 * np.pi), axis=1)
    entropy = -np.sum(chance * np.log(chance + (chance == 0)), axis=1)
    entropy += np.sum(log_std + 0.5 * np.log(2 * np.pi * np.e))

    advantage = rows["advantage"].astype(float)
    advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
    ratio = np.exp(log_prob - rows["log_prob"][:, 0])
    policy = np.maximum(-advantage * ratio, -advantage * ratio.clip(1 - CLIP, 1 + CLIP))
    value = (hidden @ value_kernel + value_bias)[:, 0]
    near = rows["value"] + (value - rows["value"]).clip(-CLIP, CLIP)
    error = 0.5 * np.maximum((value - rows["target"]) ** 2, (near - rows["target"]) ** 2)
    return {
        "loss/policy_loss": policy,
        "loss/value_loss": error,
        "loss/policy_entropy": entropy,
        "loss/approxkl": 0.5 * np.log(ratio) ** 2,
        "loss/clipfrac": np.abs(ratio - 1) > CLIP,
    }


def reference_update(shapes, theta, data, orders):
    def terms(theta, rows):
        pieces = np.split(theta, np.cumsum([np.prod(shape) for shape in shapes])[:-1])
        return reference_terms([p.reshape(s) for p, s in zip(pieces, shapes, strict=True)], rows)

    def loss(theta, rows):
        t = {name.removeprefix("loss/"): x.mean() for name, x in terms(theta, rows).items()}
        return t["policy_loss"] - ENTROPY * t["policy_entropy"] + VALUE * t["value_loss"]

    first, second, seen = 0, 0, []
    batches = [part for order in orders for part in np.split(order, [21, 42])]  # 21, 21 and 22.
    for step, batch in enumerate(batches, start=1):
        rows = {key: values[batch] for key, values in data.items()}
        seen.append(terms(theta, rows))
        nudges = 1e-6 * np.eye(len(theta))
        gradient = np.array([loss(theta + h, rows) - loss(theta - h, rows) for h in nudges]) / 2e-6
        gradient *= min(1, LIMIT / np.linalg.norm(gradient))
        first, second = 0.9 * first + 0.1 * gradient, 0.999 * second + 0.001 * gradient**2
        rate = LR * np.sqrt(1 - 0.999**step) / (1 - 0.9**step)
        theta = theta - rate * first / (np.sqrt(second) + 1e-5)
    return theta, first, {k: np.concatenate([s[k] for s in seen]).mean() for k in seen[0]}


@pytest.mark.parametrize(
    "how",
    [{"eager": False}, {"eager": False, "microbatch_size": 5}, {"eager": False, "xla": False}, {}],
    ids=["xla", "xla-microbatched", "graph", "eager"],
)
@pytest.mark.quick("xla-microbatched", "eager")
def test_a_whole_update(how):
    settings = {"lr": LR, "ent_coef": ENTROPY, "noptepochs": EPOCHS, "nminibatches": MINIBATCHES}
    collector, learner = parts(num_layers=1, num_hidden=4, **settings, **how)
    drift(learner.policy, 0.1)
    variables, buffer = learner.policy.trainable_variables, collector.buffer
    data = {key: values.numpy() for key, values in buffer.take(np.arange(64)).items()}
    orders = copy.deepcopy(learner.rng).permuted(np.tile(np.arange(64), (EPOCHS, 1)), axis=1)
    shapes = [tuple(variable.shape) for variable in variables]
    weights, momentum, statistics = reference_update(shapes, flat(variables), data, orders)

    result = learner.update()

    assert statistics["loss/clipfrac"] > 0.05
    assert {key: result[key] for key in statistics} == pytest.approx(statistics, rel=1e-4)
    np.testing.assert_allclose(flat(variables), weights, atol=2e-5)
    # Adam's step hides the gradient's scale, but its momentum does not.
    ours = flat(v for v in learner.optimizer.variables if "momentum" in v.name)
    assert np.linalg.norm(ours - momentum) < 1e-4 * np.linalg.norm(momentum)
