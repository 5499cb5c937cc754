"""Every release must open this checkpoint. Never write the files in format_1/ again.

tfppo 0.1.0 made them: a recurrent CartPole agent after two updates, and what it then did.
"""

import json
import warnings
from pathlib import Path

import numpy as np

import tfppo

FOLDER = Path(__file__).with_name("format_1")


def test_it_acts_as_it_did_and_goes_on_learning():
    expected = json.loads((FOLDER / "expected.json").read_text())
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The environments could not")  # Gymnasium may change.
        agent = tfppo.PPO.load(FOLDER / "agent.ckpt")
    assert (agent.updates, agent.timesteps) == (2, 48)
    seen = np.array(expected["observations"], np.float32)
    actions, state = agent.act(seen)
    assert actions.tolist() == expected["actions"]
    np.testing.assert_allclose(state[0], expected["state"], atol=1e-5)
    np.testing.assert_allclose(agent.policy(seen).value, expected["values"], atol=1e-5)
    assert agent.learn(1).timesteps == 72
