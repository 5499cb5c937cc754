import json

import numpy as np
import pytest

from tfppo import Config
from tfppo.config.shareable import LEFT_OUT, shareable


@pytest.mark.parametrize("name", ["env_kwargs", "eval_env_kwargs"])
def test_text_is_left_out_at_any_depth_whatever_its_key(name):
    given = {"size": 5, "db": {"a": "hunter2", "on": True}, "hosts": [np.array(["x"]), None, 0.5]}
    settings, left_out = shareable(Config(**{name: given}).as_text())
    assert json.loads(settings[name]) == {
        "size": 5,
        "db": {"a": LEFT_OUT, "on": True},
        "hosts": [{"$str": [LEFT_OUT]}, None, 0.5],
    }
    assert left_out == [f"{name}.db.a", f"{name}.hosts.0.$str.0"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("env", "https://hunter2@host/env"),
        ("env", "sim?token=hunter2"),
        ("env_kwargs", '{"https://hunter2@host": 1}'),
        ("env_kwargs", '{"broken": "hunter2'),
        ("load_path", "hunter2/agent.ckpt"),
        ("demonstrations", "hunter2.npz"),
        ("opponent", "runs/hunter2"),
        ("opponent", "C:hunter2"),
        ("compile_cache", "hunter2"),
        ("of_another_library", "/home/hunter2"),
    ],
)
def test_paths_and_addresses_are_left_out(name, text):
    shared = shareable({name: text})
    assert "hunter2" not in str(shared)
    assert LEFT_OUT in shared.settings[name]
    assert [place.partition(".")[0] for place in shared.left_out] == [name]


def test_names_numbers_and_schedules_stay():
    config = Config(
        env="ALE/Pong-v5",
        opponent="my.players:Greedy",
        wrappers="mine:A,mine:B",
        lr="lambda f: 3e-4*f/2",
        info_keys="a/b:sum",
        policy_groups={"red": ["a", "b"]},
    )
    assert shareable(config.as_text()) == (config.as_text(), [])
