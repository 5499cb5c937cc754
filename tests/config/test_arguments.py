"""A loaded run's environment gets the arguments that it was trained with, or is refused."""

import json
from pathlib import Path

import numpy as np
import pytest

import tfppo
from tests.playground import Walk, bare
from tfppo.cli import evaluate
from tfppo.config import stored
from tfppo.config.shareable import shareable


class Paying(Walk):
    def __init__(self, **others):
        super().__init__()
        self.others, self.pay = others, 1.0

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, self.pay, *rest


def typed():
    return {"goal": (3, [4]), "costs": {0: "secret"}, "map": Path("secret"), "w": np.ones(2, "f")}


def test_what_json_lacks_comes_back_with_its_type(tmp_path):
    tfppo.PPO(Paying, bare(env_kwargs=typed())).save(tmp_path / "agent")
    for again in ({}, {"env_kwargs": typed()}):
        agent = tfppo.PPO.load(tmp_path / "agent", **again)
        assert repr(agent.envs.get_attr("others")[0]) == repr(typed())
    assert "secret" not in str(shareable(agent.config.as_text()).settings)
    assert tfppo.Config(env_kwargs=typed()) == tfppo.Config(env_kwargs=typed())


@pytest.mark.parametrize("thing", [len, {1, 2}])
def test_any_other_object_must_be_given_again(thing, tmp_path):
    tfppo.PPO(Paying, bare(env_kwargs={"rule": [thing]})).save(tmp_path / "agent")
    with pytest.raises(tfppo.UsageError, match="Python object as rule"):
        tfppo.PPO.load(tmp_path / "agent").evaluate(1)
    agent = tfppo.PPO.load(tmp_path / "agent", env_kwargs={"rule": [thing]})
    assert agent.envs.get_attr("others")[0] == {"rule": [thing]}


def test_a_run_that_stored_a_tuple_as_a_list_resumes_from_its_script():
    saved = stored.completed({"env_kwargs": '{"goal": [3, 3]}'})
    assert stored.continued(saved, tfppo.Config(env_kwargs={"goal": (3, 3)})).env_kwargs == {
        "goal": (3, 3)
    }
    with pytest.raises(tfppo.UsageError, match="cannot change"):
        stored.continued(saved, tfppo.Config(env_kwargs={"goal": np.array([3, 4])}))


def test_the_command_scores_with_the_attributes_that_evaluations_get(tmp_path, capsys):
    agent = tfppo.PPO(Paying, bare())
    agent.envs.set_attr("pay", 2.0, evaluation=True)
    agent.save(tmp_path / "agent")
    assert evaluate.main([f"--load_path={tmp_path / 'agent'}", "--episodes=1"]) == 0
    assert json.loads(capsys.readouterr().out.splitlines()[-1])["mean_return"] == 14
