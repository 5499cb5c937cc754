"""Exports of every kind of policy, in the runtimes that serve them."""

import functools
import json
import pickle
import subprocess
import sys
from pathlib import Path

import gymnasium
import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from tensorflow.core.protobuf import saved_model_pb2

import tfppo
from tests.networks.tasks import Duel, Noise, assert_same, box, exchange, tiny
from tfppo.export import saved_model as export
from tfppo.export import single_file

HYBRID = spaces.Tuple([spaces.Discrete(3, start=-1), spaces.Tuple([box(2), spaces.MultiBinary(2)])])
TASKS = spaces.Dict(task=spaces.Discrete(2), Position=box(2))


def own():
    return keras.Sequential([keras.layers.Dense(5), keras.layers.LayerNormalization()])


#: The arguments of `Noise`, and the settings.
KINDS = {
    "mlp": ((box(3, low=950, high=1050), box(2, low=0, high=5)), {}),
    "cnn": ((box(4, 36, 36, low=0, high=255, dtype=np.uint8), spaces.Discrete(4)), {}),
    "masked": ((spaces.Discrete(3, start=-1), spaces.MultiDiscrete([4, 2]), "observation"), {}),
    "lstm": ((box(3), spaces.Discrete(3), "info"), {"network": "lstm", "memory_layers": 2}),
    "experts": (
        (TASKS, HYBRID, "method"),
        {"network": "gru", "num_experts": 2, "expert_key": "task", "value_normalizer": "popart"},
    ),
    "own": ((box(3), spaces.Discrete(3)), {"policy": own, "input_keys": "wind"}),
}


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """By kind: a briefly trained agent, its environment and its export."""

    @functools.cache
    def make(kind):
        arguments, settings = KINDS[kind]
        agent = tiny(functools.partial(Noise, *arguments), **settings).learn(16)
        path = tmp_path_factory.mktemp(kind) / "1"
        agent.export(path)
        return agent, Noise(*arguments), path

    return make


def call(path, signature, inputs):
    model = _loaded(path)
    outputs = model.signatures[signature](**{k: tf.constant(v) for k, v in inputs.items()})
    return {name: tensor.numpy() for name, tensor in outputs.items()}


@functools.cache
def _loaded(path):
    return tf.saved_model.load(str(path))


def seeds(rows):
    return {"seed": np.stack([np.zeros(rows), np.arange(rows)], axis=1).astype(np.int32)}


@pytest.mark.parametrize("kinds", ["mlp cnn masked experts", "lstm own"])
@pytest.mark.quick("mlp cnn masked experts")
def test_a_process_with_only_tensorflow_gives_the_agents_actions(exported, kinds, tmp_path):
    cases = {}
    for agent, env, path in map(exported, kinds.split()):
        cases[str(path)] = [exchange(agent, env, rows) for rows in (1, 7)]
    game = tiny(Duel, agent_id=True).learn(16)
    game.export(tmp_path / "duel" / "1")
    for name, size in {"small": 2, "large": 3}.items():
        batches = [np.random.default_rng(0).uniform(-1, 1, (n, size)).astype("f4") for n in (1, 7)]
        cases[str(tmp_path / "duel" / name / "1")] = [
            (
                {"observation": x, "agent_id": np.zeros(len(x), np.int64)},
                {"action": game.act(x, agent=name)[0]},
            )
            for x in batches
        ]
    requests = {path: [("serving_default", x) for x, _ in pairs] for path, pairs in cases.items()}
    file = tmp_path / "requests"
    file.write_bytes(pickle.dumps(requests))
    script = Path(__file__).with_name("serve_plainly.py")
    subprocess.run([sys.executable, "-I", script, file], check=True)
    for path, by_loader in pickle.loads(file.read_bytes()).items():
        for answers in by_loader:
            for answer, (_, expected) in zip(answers, cases[path], strict=True):
                assert_same(answer, expected)

    critic = {"critic_observations_0": batches[1][:, :2], "critic_observations_1": batches[1]}
    critic["critic_agent_id"] = np.zeros(7, np.int64)
    value = game.policies["large"].forward(critic, [], actor=False).value.numpy()
    assert_same(call(tmp_path / "duel/large/1", "value", critic), {"value": value})


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.quick("masked", "experts")
def test_the_contract_of_tensorflow_serving(exported, kind):
    from tensorflow_serving.apis import prediction_log_pb2

    path = exported(kind)[2]
    stored = (path / "saved_model.pb").read_bytes()
    for word in (b"_XlaMustCompile\x12\x02(\x01", b"PyFunc", b"Categorical", b"probability"):
        assert word not in stored
    (graph,) = saved_model_pb2.SavedModel.FromString(stored).meta_graphs
    functions = graph.graph_def.library.function
    assert not [node.op for each in functions for node in each.node_def if "Xla" in node.op]

    warmed = []
    for record in tf.data.TFRecordDataset(str(path / "assets.extra/tf_serving_warmup_requests")):
        request = prediction_log_pb2.PredictionLog.FromString(record.numpy()).predict_log.request
        warmed.append(name := request.model_spec.signature_name)
        signature = graph.signature_def[name]
        assert set(request.inputs) == set(signature.inputs)
        assert not set(signature.inputs) & set(signature.outputs)
        for tensor in (*signature.inputs.values(), *signature.outputs.values()):
            assert tensor.tensor_shape.dim[0].size == -1
        call(path, name, {key: tf.make_ndarray(proto) for key, proto in request.inputs.items()})
    assert warmed == ["serving_default", "sample", "value"]


@pytest.mark.parametrize("kind", ["mlp", "cnn", "masked", "lstm", "experts"])
@pytest.mark.quick("cnn", "experts")
def test_onnx(exported, kind, tmp_path):
    import onnxruntime

    agent, env, _ = exported(kind)
    (output,) = single_file.export(agent.policies, agent.config, tmp_path, "onnx")
    session = onnxruntime.InferenceSession(output)
    names = [each.name for each in session.get_outputs()]
    for rows in (1, 7):
        inputs, expected = exchange(agent, env, rows)
        assert_same(dict(zip(names, session.run(names, inputs), strict=True)), expected)


@pytest.mark.parametrize("kind", ["mlp", "cnn", "masked", "lstm", "experts"])
@pytest.mark.quick("experts", "mlp")
def test_litert(exported, kind, tmp_path):
    from ai_edge_litert.interpreter import Interpreter

    agent, env, path = exported(kind)
    (output,) = single_file.export(agent.policies, agent.config, tmp_path / "a.tflite", "litert")
    model = Interpreter(str(output))
    for rows in (1, 7):
        inputs, expected = exchange(agent, env, rows)
        assert_same(model.get_signature_runner("serving_default")(**inputs), expected)
    sampled = model.get_signature_runner("sample")(**inputs, **seeds(7))
    assert_same(sampled, call(path, "sample", inputs | seeds(7)))


def repeated(inputs, rows):
    return {name: np.repeat(values, rows, axis=0) for name, values in inputs.items()}


def test_discrete_samples_follow_the_masked_softmax(exported):
    agent, _, path = exported("masked")
    mask = np.array([[1, 0, 1, 1, 1, 1]], bool)
    inputs = {"observation": np.array([-1]), "action_mask": mask}
    out = call(path, "sample", repeated(inputs, 20_000) | seeds(20_000))
    odds = np.exp(agent.policy({"observation": np.array([-1])}).parameters["logits"][0])
    joint = np.outer(odds[0] * mask[0, :4], odds[1, :2])
    joint /= joint.sum()
    counts = np.bincount(out["action"] @ [2, 1], minlength=8).reshape(4, 2)
    np.testing.assert_allclose(counts / 20_000, joint, atol=0.012)
    np.testing.assert_allclose(np.exp(out["log_prob"]), joint[tuple(out["action"].T)], rtol=1e-4)


def test_continuous_samples_are_clipped_and_have_the_gaussians_log_prob(exported):
    agent, env, path = exported("mlp")
    inputs = repeated(exchange(agent, env, 1)[0], 200)
    out = call(path, "sample", inputs | seeds(200))
    assert (out["action"].min(), out["action"].max()) == (0, 5)
    parameters = agent.policy(inputs["observation"]).parameters
    std = np.exp(parameters["log_std"])
    density = np.exp(-(((out["action"] - parameters["mean"]) / std) ** 2) / 2) / std / 2.506628
    inside = ((out["action"] > 0) & (out["action"] < 5)).all(axis=1)
    np.testing.assert_allclose(out["log_prob"][inside], np.log(density).sum(1)[inside], atol=1e-4)


def test_a_rows_sample_does_not_depend_on_its_batch(exported):
    agent, env, path = exported("experts")
    inputs = exchange(agent, env, 7)[0] | seeds(7)
    together = call(path, "sample", inputs)
    alone = call(path, "sample", {name: values[4:5] for name, values in inputs.items()})
    assert_same(alone, {name: values[4:5] for name, values in together.items()})


@pytest.mark.parametrize("kind", ["mlp", "lstm", "experts"])
@pytest.mark.quick("experts")
def test_value_repeats_the_values_of_a_rollout(exported, kind):
    agent, _, path = exported(kind)
    agent.collector.collect(16)
    rollout = agent.buffer.rollout()
    state = [np.array(part[0]) for part in rollout.state[agent.policy.critic_states]]
    for t in range(8):
        inputs = {name: values[t] for name, values in rollout.observation.items()}
        inputs |= {
            f"state_{i}": x * ~rollout.first[t].numpy()[:, None] for i, x in enumerate(state)
        }
        out = call(path, "value", inputs)
        np.testing.assert_allclose(out["value"], rollout.value[t], atol=1e-4)
        state = [out[f"next_state_{i}"] for i in range(len(state))]


@pytest.mark.parametrize("task", [-1, 2])
def test_an_expert_id_out_of_range_fails(exported, task):
    agent, env, path = exported("experts")
    inputs = exchange(agent, env, 1)[0] | {"observation_task": np.array([task])}
    with pytest.raises(tf.errors.InvalidArgumentError, match="expert_id_in_range"):
        call(path, "serving_default", inputs)


def test_the_export_describes_its_spaces(exported):
    path = exported("experts")[2]
    about = json.loads((path / "assets.extra/tfppo.json").read_text())
    assert about["spec"]["action_space"]["spaces"][0]["starts"] == [-1]
    spec = export.load(path)[1]
    assert (spec.observation_space, spec.action_space) == (TASKS, HYBRID)


def test_the_export_cannot_be_called_without_its_mask(exported):
    with pytest.raises(TypeError, match="action_mask"):
        call(exported("masked")[2], "serving_default", {"observation": np.array([0])})


def test_the_export_names_its_wrappers_and_the_scale_of_its_values(tmp_path):
    class Doubled(gymnasium.Wrapper):
        def step(self, action):
            observation, *rest = super().step(action)
            return 2 * observation, *rest

    wrappers = [Doubled, gymnasium.wrappers.TimeAwareObservation]
    agent = tiny("CartPole-v1", wrappers=wrappers, reward_scale=3, normalize_rewards=True)
    agent.policy.reward_normalizer.scale.assign(0.25)
    agent.export(tmp_path)
    about = json.loads((tmp_path / export.DESCRIPTION).read_text())
    assert (about["wrappers"], about["reward_scale"]) == (["Doubled", "TimeAwareObservation"], 0.75)


def test_a_version_is_never_overwritten(exported):
    agent, _, path = exported("mlp")
    with pytest.raises(tfppo.UsageError, match="already exists"):
        agent.export(path)


def test_an_export_that_gives_nan_is_discarded(tmp_path):
    agent = tiny(functools.partial(Noise, box(2), box(2)))
    agent.policy.experts[0].value_head.linear.bias.assign([np.nan])
    with pytest.raises(tfppo.Error, match="discarded"):
        agent.export(tmp_path / "1")
    assert not list(tmp_path.iterdir())
