"""Every release must open what earlier ones stored. Never write the files in these folders again.

`record.py` made each folder, with the release that it is named for.
"""

import json
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest

import tfppo
from tests.release import record
from tfppo.cli import evaluate, train

FOLDER = Path(__file__).parent
RUNS = {
    f"{path.parent.name}/{name}": expected
    for path in sorted(FOLDER.glob("*/expected.json"))
    for name, expected in json.loads(path.read_text())["runs"].items()
}
#: Of the runs that both releases wrote alike, the slower tests take each from one of them.
QUICK = [f"0.1.0/{name}" for name in ("feed_forward", "recurrent_masked", "mappo")]
QUICK += [f"0.2.0/{name}" for name in ("experts", "own_network", "transformer", "pool")]


def assert_ends_as_the_release_did(agent, name):
    np.testing.assert_allclose(record.weights(agent), RUNS[name]["final_weights"], 1e-4, 1e-4)


@pytest.mark.quick(*QUICK)
@pytest.mark.parametrize("name", RUNS)
def test_a_run_acts_and_exports_as_it_did(name, tmp_path):
    agent = tfppo.PPO.load(FOLDER / name)
    for ours, theirs in zip(record.behaviour(agent), RUNS[name]["acts"], strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)

    agent.export(tmp_path / "1")
    served, expected = record.served(tmp_path / "1"), RUNS[name]["served"]
    assert {key: set(served[key]) for key in served} == {k: set(v) for k, v in expected.items()}
    for signature, tensors in expected.items():
        for key, (dtype, values) in tensors.items():
            assert served[signature][key][0] == dtype
            np.testing.assert_allclose(served[signature][key][1], values, atol=1e-4, err_msg=key)


@pytest.mark.usefixtures("empty_exports")
@pytest.mark.parametrize("name", RUNS)
def test_a_run_resumes_to_the_weights_that_the_release_reached(name, tmp_path):
    run = shutil.copytree(FOLDER / name, tmp_path / "run")
    agent = tfppo.PPO(config=tfppo.Config(log_path=run, resume=True, eager=True)).learn()
    assert_ends_as_the_release_did(agent, name)
    assert [row["misc/nupdates"] for row in agent.history] == [1, 2, 3, 4]


@pytest.mark.usefixtures("empty_exports")
@pytest.mark.quick(*QUICK)
@pytest.mark.parametrize("name", RUNS)
def test_config_flags_repeats_a_run_whatever_the_preset_has_become(name, tmp_path, monkeypatch):
    changed = tfppo.Config(hidden_sizes="3", optimizer="sgd", target_kl=1e-9, distribution="beta")
    monkeypatch.setattr("tfppo.config.presets.load", lambda name: changed)
    flags = f"--flagfile={FOLDER / name / 'config.flags'}", f"--log_path={tmp_path}", "--eager"
    assert train.main(flags) == 0
    assert_ends_as_the_release_did(tfppo.PPO.load(tmp_path), name)


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_an_export_of_the_release_scores_like_its_checkpoint(release, capsys):
    run = FOLDER / release / "recurrent_masked"
    for path in (run, run / "export"):
        assert evaluate.main([f"--load_path={path}", "--episodes=3", "--seed=0"]) == 0
    first, second = map(json.loads, capsys.readouterr().out.splitlines())
    assert first == pytest.approx(second, abs=1e-4)


def test_a_saved_agent_acts_as_it_did_and_goes_on_learning():
    expected = json.loads((FOLDER / "0.1.0/cartpole/expected.json").read_text())
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The environments could not")  # Gymnasium may change.
        agent = tfppo.PPO.load(FOLDER / "0.1.0/cartpole/agent.ckpt")
    assert (agent.updates, agent.timesteps) == (2, 48)
    seen = np.array(expected["observations"], np.float32)
    actions, state = agent.act(seen)
    assert actions.tolist() == expected["actions"]
    np.testing.assert_allclose(state[0], expected["state"], atol=1e-5)
    np.testing.assert_allclose(agent.policy(seen).value, expected["values"], atol=1e-5)
    assert agent.learn(1).timesteps == 72
