import numpy as np
import onnxruntime
import pytest
from ai_edge_litert.interpreter import Interpreter

import tfppo
from tests.playground import tiny
from tfppo.cli import export
from tfppo.export import single_file

SEEN = np.random.default_rng(0).normal(size=(5, 3)).astype(np.float32)


@pytest.fixture(scope="module")
def agent():
    return tfppo.PPO("Pendulum-v1", tiny(policy_gain=1)).learn(1)


def in_onnx(path):
    return onnxruntime.InferenceSession(path).run(["action"], {"observation": SEEN})[0]


def in_litert(path):
    act = Interpreter(str(path)).get_signature_runner("serving_default")
    return act(observation=SEEN)["action"]


@pytest.mark.parametrize(("kind", "run"), [("onnx", in_onnx), ("litert", in_litert)])
def test_the_file_acts_as_the_agent_does(agent, kind, run, tmp_path):
    agent.save(tmp_path / "agent")
    flags = [f"--load_path={tmp_path / 'agent'}", f"--export_path={tmp_path / 'out'}"]
    assert not export.main([*flags, f"--format={kind}"])
    (path,) = (tmp_path / "out").iterdir()
    np.testing.assert_allclose(run(path), agent.act(SEEN)[0], atol=1e-5)
    with pytest.raises(tfppo.Error, match="new name"):
        single_file.export(agent.policies, agent.config, path, kind)


def test_a_file_that_differs_from_the_policy_gets_no_name(agent, tmp_path, monkeypatch):
    run = onnxruntime.InferenceSession.run
    monkeypatch.setattr(onnxruntime.InferenceSession, "run", lambda *x: [y + 1 for y in run(*x)])
    with pytest.raises(tfppo.Error, match="differs from the policy"):
        single_file.export(agent.policies, agent.config, tmp_path / "a.onnx", "onnx")
    assert not list(tmp_path.iterdir())
