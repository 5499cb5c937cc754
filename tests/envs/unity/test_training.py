"""From the stand-in player to the file that Unity's runtime reads."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import tfppo
from tfppo.export import single_file
from tools.unity import judge, player

SMALL = tfppo.Config(seed=0, progress=False, eager=True, nsteps=8, noptepochs=1, hidden_sizes=[8])
SMALL = SMALL.replace(env_kwargs={"probe_steps": 30})


def test_the_model_has_the_official_interface_and_the_agents_actions(tmp_path):
    config = SMALL.replace(network="lstm", nlstm=16, policy_gain=1)
    with tfppo.PPO(f"unity/{player.build(tmp_path / 'Aim', 'aiming')}", config) as agent:
        agent.learn(1)
    (path,) = single_file.export(agent.policies, agent.config, tmp_path / "Aim.onnx", "unity")
    official = json.loads(Path(__file__).with_name("official_model.json").read_text())
    assert judge.interface(path) == official

    rng, session = np.random.default_rng(0), onnxruntime.InferenceSession(path)
    seen, mask = rng.normal(size=(64, 4)).astype("f4"), np.tile([1, 0, 1, 1, 1], (64, 1))
    memory, state = np.zeros((64, 1, 32), "f4"), None
    for _ in range(2):
        names = ["deterministic_continuous_actions", "deterministic_discrete_actions"]
        given = {"obs_0": seen, "action_masks": mask.astype("f4"), "recurrent_in": memory}
        *ours, sampled, memory = session.run([*names, "discrete_actions", "recurrent_out"], given)
        action, state = agent.act(seen, state, mask)
        np.testing.assert_allclose(ours[0], action["continuous"], atol=1e-5)
        np.testing.assert_array_equal(ours[1], action["discrete"])
        assert set(sampled[:, 0]) == {0, 2}


def test_a_scene_with_everything_trains_resumes_and_exports_each_behaviour(tmp_path):
    with tfppo.PPO(f"unity/{player.build(tmp_path / 'Zoo', 'zoo')}", SMALL) as agent:
        agent.envs.set_attr("bonus", 1000)
        agent.learn(16).save(tmp_path / "agent")
        assert agent.history[-1]["eprewmean"] > 500 and 0 < agent.history[-1]["info/Zoo/mean"] < 1
    paths = single_file.export(agent.policies, agent.config, tmp_path / "models", "unity")
    assert [path.name for path in paths] == ["Bird-1.onnx", "Player-1.onnx"]
    assert len(judge.interface(paths[0])["inputs"]) == 7
    with tfppo.PPO.load(tmp_path / "agent", agent.config.env) as resumed:
        assert resumed.learn(1).updates == 3
        assert resumed.envs.get_attr("bonus")[0] == pytest.approx(1000)
