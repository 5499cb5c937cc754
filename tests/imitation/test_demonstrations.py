"""Which demonstrations are read, and which are refused."""

import numpy as np
import pytest
from gymnasium import spaces

import tfppo
from tests.imitation.test_cloning import Far, lessons
from tests.playground import Walk, tiny
from tfppo.envs.spec import Spec
from tfppo.imitation.demonstrations import Demonstrations
from tfppo.imitation.sources import read_arrays

SPEC = Spec(spaces.Box(-1, 1, (1,)), spaces.Box(-1, 1, (1,)))
ENDS, CUTS = [0, 1, 0, 0], [0, 0, 0, 1]


def read(spec=SPEC, **arrays):
    return Demonstrations.of(read_arrays(arrays, None), spec)


@pytest.mark.parametrize(
    "endings",
    [
        {"terminated": ENDS, "truncated": CUTS},
        {"terminals": ENDS, "timeouts": CUTS},
        {"done": [0, 1, 0, 1], "timeout": CUTS},
        {"dones": ENDS},
        {"is_first": [1, 0, 1, 0], "is_terminal": ENDS},
    ],
    ids="/".join,
)
def test_the_usual_names_are_read(endings):
    spare = {"next_obs": [0] * 4, "infos": {"ragged": [[1], [], [], []]}}
    found = read(obs=[0, 1.5, 0, 0], action=[0, 2, 0, 0], reward=[1, 2, 3, 4], **endings, **spare)
    assert [rows.tolist() for rows in found.episodes] == [[0, 1], [2, 3]]
    assert found.terminated[[1, 3]].tolist() == [True, False]
    assert found.rewards.tolist() == [1, 2, 3, 4]
    assert found.keys["action/continuous"].max() == 1


def test_nested_arrays_and_masks_are_read_under_other_names():
    seen = spaces.Dict(a=spaces.Discrete(3), b=spaces.Discrete(3))
    spec = Spec(seen, spaces.Discrete(2), mask_source="info", mask_size=2)
    found = read(spec, obs={"a": [1], "b": [2]}, act=[1], info={"action_mask": [[0, 1]]})
    assert found.keys["observation/observation_b"] == [2]
    assert found.keys["action_mask"].tolist() == [[False, True]]


@pytest.mark.parametrize("name", ["observations", "actions"])
def test_values_in_other_units_are_refused(name):
    with pytest.raises(tfppo.UsageError, match=f"Row 1 of the demonstrations' {name} is .1000"):
        read(**{"observations": [0, 0], "actions": [0, 0], name: [0, 1000]})


def test_a_minari_dataset_reads_by_id_and_by_folder_whatever_its_infos(tmp_path, monkeypatch):
    import minari
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    seen, ends = np.arange(8, dtype="f4").reshape(4, 2), [False, False, True]
    episode = {
        "actions": [0, 1, 1],
        "rewards": [1.0, 2, 3],
        "terminations": ends,
        "truncations": [False] * 3,
    }
    buffers = [
        EpisodeBuffer(observations=seen + i, infos={"path": np.zeros((4, i + 1))}, **episode)
        for i in (0, 10)
    ]
    with pytest.warns(UserWarning):  # Of the author and other things left out.
        minari.create_dataset_from_buffers(
            "walk/lessons-v0",
            buffers,
            observation_space=Walk().observation_space,
            action_space=Walk.action_space,
        )
    for source in (
        "walk/lessons-v0",
        tmp_path / "walk/lessons-v0",
        minari.load_dataset("walk/lessons-v0"),
    ):
        arrays = read_arrays(source, safe_mode=True)
        assert arrays["observations"][:, 0].tolist() == [0, 2, 4, 10, 12, 14]
        assert arrays["episode_starts"].tolist() == [1, 0, 0] * 2
    with pytest.raises(tfppo.UsageError, match="Nothing is downloaded"):
        read_arrays("walk/others-v0", safe_mode=False)


def test_targets_are_discounted_returns_that_go_on_after_a_time_limit():
    data = lessons(4) | {"episode_starts": [1, 0, 1, 0], "terminations": [0, 1, 0, 0]}
    found = Demonstrations.of(read_arrays(data, False), tfppo.make_envs(Walk, tiny()).spec)
    assert found.targets(np.array([1.0, 2, 1, 3]), 0.5).tolist() == [2, 2, 3.5, 5]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"observations": np.zeros((70, 3))},
            r"observations has the shape \[70, 3\]. Expected \[70, 2\]",
        ),
        ({"rewards": np.zeros(69)}, r"rewards has the shape \[69\]. Expected \[70\]"),
        ({"actions": np.full(70, 2)}, "Row 0 of the demonstrations' actions is 2"),
        ({"actions": np.full(70, 0.5)}, "actions does not fit Discrete"),
        ({"observations": np.full((70, 2), np.nan)}, "Row 0 of the demonstrations' observations"),
        ({"observations": np.array([{}] * 70)}, "never unpickled"),
        ({"actions": None}, "need actions"),
        ({"observations": np.full((70, 2), 3e38)}, "Row 0 of the demonstrations' observations"),
        ({"rewards": np.full(70, 3e38)}, "Row 0 of the demonstrations' rewards"),
        ({"finished": np.zeros(70)}, "unknown, or given twice: finished"),
        ({"reward": np.zeros(70)}, "given twice: rewards"),
    ],
)
def test_data_that_does_not_fit_is_refused(change, message, tmp_path):
    np.savez(tmp_path / "a.npz", **{k: x for k, x in (lessons() | change).items() if x is not None})
    with pytest.raises(tfppo.UsageError, match=message):
        tfppo.PPO(Far, tiny(demonstrations=tmp_path / "a.npz"))
