"""What can be combined, and the combination that each number stands for."""

import random

import numpy as np
from gymnasium import spaces
from pettingzoo.utils import parallel_to_aec

import tfppo
from tests.combinations import parts
from tests.combinations.envs import Game, Task

_VECTOR, _PICTURE = spaces.Box(-2, 5, (3,)), spaces.Box(0, 255, (8, 8, 3), np.uint8)
OBSERVATIONS = {
    "vector": _VECTOR,
    "unbounded": spaces.Box(-np.inf, np.inf, (2, 2), np.float64),
    "discrete": spaces.Discrete(4, start=-1),
    "tokens": spaces.MultiDiscrete([500, 500]),
    "nested": spaces.Dict(
        arm=spaces.Tuple([_VECTOR, spaces.MultiBinary(2)]), gear=spaces.MultiDiscrete([2, 3])
    ),
    "picture": _PICTURE,
    "channels_first": spaces.Box(0, 255, (2, 9, 8), np.uint8),
    "camera": spaces.Dict(camera=_PICTURE, speed=_VECTOR),
}
#: What is seen beside the observation, by the built-in networks.
ITEMS = {
    "sequence": spaces.Sequence(_VECTOR, stack=True),
    "graph": spaces.Graph(spaces.Discrete(3, start=1), _VECTOR),
    "pointed": spaces.Box(-2, 5, (3, 2)),
}
_CONTROLS = spaces.Box(np.float32([-1, 0]), np.float32([1, 4]))
ACTIONS = {
    "discrete": spaces.Discrete(3, start=1),
    "heads": spaces.MultiDiscrete([3, 4]),
    "bits": spaces.MultiBinary(2),
    "controls": _CONTROLS,
    "unbounded": spaces.Box(-np.inf, np.inf, (1,)),
    "integers": spaces.Box(-3, 3, (2,), np.int32),
    "hybrid": spaces.Dict(aim=_CONTROLS, move=spaces.Discrete(3)),
    "nested": spaces.Tuple([spaces.Dict(a=spaces.MultiDiscrete([3, 3])), _CONTROLS]),
}

#: The options of each axis, as the settings and parts that they add. `none` adds nothing.
ADDITIONS = {
    "network": {
        "layer_norm": {"layer_norm": True, "activation": "relu"},
        "impala": {"network": "impala", "impala_width": 0.125},
        "dense": {"policy": parts.dense},
        "dropout": {"policy": parts.dropout},
        "batch_norm": {"policy": parts.batch_norm},
        "activity": {"policy": parts.activity},
        "own_value": {"policy": parts.own_value},
        "coupled": {"policy": parts.coupled},
    },
    "critic": {
        "shared": {"value_network": "shared"},
        "own_rate": {"value_network": "copy", "critic_lr": 0.02},
        "dropout": {"critic": parts.dropout},
    },
    "memory": {
        "lstm": {"memory_cell": "lstm", "nlstm": 4},
        "gru": {"memory_cell": "gru", "nlstm": 4, "memory_layers": 2, "chunk_length": 2},
        "transformer": {"memory_cell": "transformer", "nlstm": 4, "memory_window": 3},
        "own": {"memory": parts.Leaky, "chunk_length": 3},
    },
    "experts": {"two": {"num_experts": 2, "expert_key": "task", "expert_vf_coefs": (0.5, 2)}},
    "distribution": {
        "beta": {"distribution": "beta"},
        "tanh": {"distribution": "tanh"},
        "scaled": {"scale_actions": True},
        "own": {"distribution": parts.Logistic},
    },
    "term": {
        "function": {"losses": lambda: [parts.likelihood]},
        "layer": {"losses": lambda: [parts.PredictReward(0.0)]},
        "dropout": {"losses": lambda: [parts.PredictReward(0.3)]},
    },
    "estimator": {
        "vtrace": {"advantage": "vtrace", "recompute_advantages": True, "noptepochs": 2},
        "nstep": {"advantage": "nstep", "nstep_horizon": 2},
        "own": {"advantage": parts.halved},
    },
    "streams": {
        "cost": {"constraints": "cost:5"},
        "objectives": {"reward_weights": (1, -0.5)},
        "both": {"constraints": "cost:5", "reward_weights": (0, 2)},
    },
    "time": {"durations": {"duration_key": "dt"}},
    "reference": {"kl": {"kl_coef": 0.5}},
    "normalizers": {
        "inputs": {"normalize_observations": True, "normalize_images": True},
        "rewards": {"normalize_observations": True, "normalize_rewards": True},
        "valuenorm": {"value_normalizer": "valuenorm", "huber_delta": 1},
        "popart": {"value_normalizer": "popart"},
    },
    "update": {
        "by_head": {"ratio_groups": "head"},
        "rmsprop": {"ratio_groups": "kind", "optimizer": "rmsprop"},
        "episodes": {"nepisodes": 3, "max_episode_steps": 8},
    },
    "microbatch": {"three": {"microbatch_size": 3}},
    "actor": {"tensorflow": {"host_actor": False}},
    "path": {"xla": {"xla": True}, "graph": {"xla": False}, "eager": {"eager": True}},
}
#: How many times as likely `none` is as another option, where that is not 1.
_PLAIN = {"network": 4, "memory": 4, "experts": 3, "term": 3, "estimator": 3, "reference": 2}
AXES = {
    "observation": list(OBSERVATIONS),
    "items": [*["none"] * 7, *ITEMS],
    "action": list(ACTIONS),
    "mask": ["none", "observation", "info"],
    "agents": ["one"] * 5 + ["team", "rivals", "turns"],
    **{axis: [*["none"] * _PLAIN.get(axis, 1), *ADDITIONS[axis]] for axis in ADDITIONS},
}
PARTS = ("policy", "critic", "memory", "distribution", "losses", "advantage")
_TINY = tfppo.Config(
    preset="default",
    num_env=2,
    nsteps=4,
    nminibatches=2,
    noptepochs=1,
    hidden_sizes=4,
    policy_gain=1,
    lr=0.01,
    ent_coef=0.05,
    normalize_observations=False,
    normalize_rewards=False,
    vectorizer="sync",
    threads=1,
    log_interval=1,
    progress=False,
)


class Draw:
    """An option of each axis. Each axis has its own stream, so a new one changes no other."""

    def __init__(self, number):
        self.number = number
        self.choices = {axis: random.Random(f"{number} {axis}").choice(AXES[axis]) for axis in AXES}
        sees_pictures = self.choices["observation"] in ("picture", "channels_first", "camera")
        if self.choices["network"] == "impala" and not sees_pictures:
            self.choices["network"] = "none"
        chooses = self.choices["action"] in ("discrete", "heads", "hybrid", "nested")
        if self.choices["items"] == "pointed" and not chooses:
            self.choices["items"] = "none"
        if self.choices["items"] != "none":
            self.choices["network"] = self.choices["critic"] = "none"
        if self.choices["action"] in ("discrete", "heads", "bits"):
            self.choices["distribution"] = "none"
        self.added = {}
        for axis, options in ADDITIONS.items():
            self.added |= options.get(self.choices[axis], {})
        settings = {name: value for name, value in self.added.items() if name not in PARTS}
        if self.choices["items"] == "pointed":
            settings["point_at"] = "rest/items" if "num_experts" in settings else "items"
        self.config = _TINY.replace(seed=number, **settings)

    def __str__(self):
        return " ".join(f"{axis}={name}" for axis, name in self.choices.items() if name != "none")

    def parts(self):
        """Keyword arguments of `PPO`. A term that is a layer serves only one agent."""
        parts = {name: part for name, part in self.added.items() if name in PARTS}
        return parts | ({"losses": parts["losses"]()} if "losses" in parts else {})

    def tasks(self):
        """What each agent plays. Rivals act in different spaces, and so have a policy each."""
        seen, actions = OBSERVATIONS[self.choices["observation"]], ACTIONS[self.choices["action"]]
        if self.choices["items"] != "none":
            seen = spaces.Dict(items=ITEMS[self.choices["items"]], others=seen)
        if "num_experts" in self.added:
            seen = spaces.Dict(rest=seen, task=spaces.Discrete(2))
        players = {
            "one": {None: actions},
            "rivals": {"red_0": actions, "blue_0": spaces.Tuple([actions, spaces.Discrete(3)])},
        }.get(self.choices["agents"], {"red_0": actions, "red_1": actions})
        rest = self.choices["mask"], "reward_weights" in self.added
        return {name: Task(seen, space, *rest) for name, space in players.items()}

    def env(self):
        if self.choices["agents"] == "one":
            return self.tasks()[None]
        game = Game(self.tasks())
        return parallel_to_aec(game) if self.choices["agents"] == "turns" else game
