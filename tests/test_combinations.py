"""Any combination of spaces, networks, parts and execution paths is right, or refused by name.

A few draws run by default. For others, give their numbers:

    TFPPO_DRAWS=17,100-299 pytest tests/test_combinations.py --all_cases
"""

import os
import re
import time

import numpy as np
import pytest
import tensorflow as tf

import tfppo
from tests.combinations.draws import Draw
from tests.combinations.envs import leaves

#: Beta without XLA, batch normalisation with it, and an eager team with memory. None is refused.
USUAL = [2281, 859, 549]
RANGES = re.findall(r"(\d+)(?:-(\d+))?", os.environ.get("TFPPO_DRAWS", ""))
ASKED = [number for low, high in RANGES for number in range(int(low), int(high or low) + 1)]


@pytest.mark.filterwarnings("ignore::UserWarning")  # Such as of a width that shapes nothing.
@pytest.mark.parametrize("number", ASKED or USUAL)
def test_a_draw_is_right_or_refused(number, tmp_path, capsys):
    draw, started, outcome = Draw(number), time.process_time(), "FAILED"
    try:
        outcome = check(draw, tmp_path)
    finally:
        with capsys.disabled():
            if ASKED:
                print(
                    f"\n{number} ({time.process_time() - started:.0f} s) {draw}: {outcome}",
                    flush=True,
                )
    assert outcome == "right" or number not in USUAL


def check(draw, folder):
    try:
        agent = tfppo.PPO(draw.env, draw.config, **draw.parts())
    except tfppo.UsageError as error:
        names = [*draw.added, *(getattr(x, "__name__", None) for x in draw.added.values())]
        assert set(names) & set(re.findall(r"\w+", str(error))), f"Nothing is named in: {error}"
        return f"refused: {error}"
    with agent:
        agent.learn(1).save(folder / "saved")
        before = weights(agent)
        agent.learn(1)
        step = np.linalg.norm(weights(agent) - before)
        assert 0 < step < np.inf

        with tfppo.PPO.load(folder / "saved", draw.env, **draw.parts()) as resumed:
            np.testing.assert_array_equal(weights(resumed.learn(1)), weights(agent))
            np.testing.assert_equal(results(resumed), results(agent))

        # Eagerly, which needs no tracing, and checks the fast paths against the plain one too.
        changes = {"microbatch_size": 64 if draw.config.microbatch_size else 3, "eager": True}
        with tfppo.PPO.load(folder / "saved", draw.env, **draw.parts(), **changes) as other:
            assert np.linalg.norm(weights(other.learn(1)) - weights(agent)) < 2e-3 * step
            assert results(other) == pytest.approx(results(agent), 1e-3, 1e-4, nan_ok=True)

        agent.export(folder / "export")
        for name, task in draw.tasks().items():
            policy = name.partition("_")[0] if len(agent.policies) > 1 else ""
            assert_same_actions(agent, name, task, folder / "export" / policy)
    return "right"


def weights(agent):
    arrays = [x.numpy() for policy in agent.policies.values() for x in policy.trainable_weights]
    return np.concatenate([np.ravel(each) for each in arrays])


def results(agent):
    return {name: x for name, x in agent.history[-1].items() if re.search("loss/|eprew", name)}


def assert_same_actions(agent, player, task, export):
    """Over an episode, in which the agent and its export each carry their own state."""
    model = tf.saved_model.load(str(export))
    serve = model.signatures["serving_default"]
    wanted = serve.structured_input_signature[1]
    states = {name: np.zeros((1, *x.shape[1:])) for name, x in wanted.items() if "state_" in name}
    (observation, info), state = task.reset(seed=0), None
    while task.left:
        seen = leaves(task.observation_space, observation, "observation")
        inputs = {name: [value] for name, (_, value) in seen.items()}
        mask = inputs.pop("observation_action_mask", None)
        mask = [info["action_mask"]] if "action_mask" in info else mask
        inputs |= {"observation": next(iter(inputs.values())), "action_mask": mask} | states
        served = serve(**{k: tf.cast(np.array(inputs[k]), x.dtype) for k, x in wanted.items()})
        states = {name: served[f"next_{name}"] for name in states}

        actions, state = agent.act([observation], state, mask, agent=player)
        for name, (_, batch) in leaves(task.action_space, actions, "action").items():
            np.testing.assert_allclose(served[name], batch, rtol=1e-4, atol=1e-4)
        observation, *_, info = task.step(tf.nest.map_structure(lambda batch: batch[0], actions))
