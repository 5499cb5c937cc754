import gzip
import json
from pathlib import Path

import numpy as np
import pytest

from tests.envs.unity.script import agent, playing, step
from tfppo.errors import EnvError
from tools.unity import conformity, player


def test_we_see_and_send_what_the_official_client_did(tmp_path):
    kept = Path(__file__).with_name("official_client.json.gz").read_bytes()
    official, wire, ours = json.loads(gzip.decompress(kept)), tmp_path / "wire", tmp_path / "ours"
    wire.write_text(official["wire"])
    build = player.build(tmp_path / "Zoo", f"--replay={wire}", f"--record={ours}")
    counts = conformity.require_same_sight(build, official)
    assert min(counts[kind] for kind in ("decisions", "terminated", "truncated")) > 20
    assert conformity.require_same_orders(ours.read_text(), official["wire"]) > 60


def signals(envs, lane):
    record = envs.time_steps["A"].signals[lane]
    return float(record["reward"]), {name for name in record.dtype.names[1:] if record[name]}


PAIR = step(agent(1, 0.25, group=7), agent(2, 0.5, group=7))


def test_the_dead_get_their_groups_later_reward_once():
    with playing(
        *(PAIR, PAIR),
        step(agent(1, group=7, done=True, reward=-1, group_reward=2)),
        step(agent(2, 0.75, group=7, reward=8, group_reward=2 + 3)),
        step(agent(2, group=7, done=True, group_reward=4), agent(2, group=7)),
    ) as envs:
        view = envs.time_steps["A"].inputs["info_group"]
        assert view[:2].tolist() == [[1, 1, 0.5], [1, 1, 0.25]]
        assert [(each.reward, each.length) for each in envs.step()] == [(1, 1)]
        assert signals(envs, 0) == (-1 + 2 + 3, {"acting"})
        assert signals(envs, 1) == (8 + 5, {"acting", "active"})
        assert view[:2].tolist() == [[0, 1, 0.75], [1, 0, 0]]
        assert [each.reward for each in envs.step()] == [17]
        for lane in (0, 1):
            assert signals(envs, lane)[0] == 4
            assert signals(envs, lane)[1] >= {"ended", "terminated"}


def test_a_groups_time_limit_truncates_its_dead_too():
    death = step(agent(1, group=7, done=True), agent(2, group=7))
    limit = step(agent(2, 0.75, group=7, done=True, timed_out=True), agent(2, group=7))
    with playing(PAIR, PAIR, death, limit) as envs:
        envs.step(), envs.step()
        time_step = envs.time_steps["A"]
        assert time_step.ended[:2].all() and not time_step.terminated.any()
        assert time_step.final["observation"][:2].tolist() == [[0], [0.75]]
        assert time_step.final["info_group"][0].tolist() == [0, 1, 0.75]


def test_a_ghost_gives_way_to_the_living():
    again = step(agent(1, group=7, done=True), agent(1, group=7), agent(2, group=7))
    with playing(PAIR, PAIR, again, again, again) as envs:
        envs.step(), envs.step()
        assert signals(envs, 0)[1] == {"acting"}
        envs.step()
        assert signals(envs, 0)[1] == {"ended", "first", "acting", "active"}


def test_max_episode_steps_cuts_an_episode_that_goes_on():
    steps = [step(agent(1, seen, reward=1)) for seen in (0, 0, 1, 2)]
    with playing(*steps, max_episode_steps=2) as envs:
        assert envs.step() == []
        assert [(each.reward, each.length) for each in envs.step()] == [(2, 2)]
        assert signals(envs, 0) == (1, {"ended", "first", "acting", "active"})
        assert envs.time_steps["A"].final["observation"].tolist() == [[2]]


def test_an_evaluation_waits_for_the_long_episodes():
    both = step(agent(1), agent(2))
    short = step(agent(1, done=True, reward=1), agent(1), agent(2))
    with playing(both, both, short, short, step(agent(2, done=True, reward=9), agent(2))) as envs:
        assert [each.reward for each in envs.play_episodes(2, envs.step, 100)] == [1, 9]
    with playing(both, both, *[short] * 4) as envs, pytest.raises(EnvError, match="not ended"):
        envs.play_episodes(2, envs.step, 3)


def test_there_is_room_for_agents_that_come_later():
    one, two = step(agent(1)), step(agent(1), agent(2))
    with playing(*[one] * 25, two, one, step(*map(agent, range(8))), probed=26) as envs:
        envs.step()
        assert np.count_nonzero(envs.time_steps["A"].active) == 8


@pytest.mark.parametrize(
    ("later", "fix"),
    [(step(agent(1), agent(2)), "max_agents"), (step(agent(2), name="B?team=0"), "probe_steps")],
    ids=["agent", "behaviour"],
)
def test_what_the_probe_missed_is_named(later, fix):
    with playing(*[step(agent(1))] * 2, later) as envs, pytest.raises(EnvError, match=fix):
        envs.step()


def test_a_picture_of_an_older_package_gets_its_channels_first():
    sensor = {"shape": [1, 3, 2], "axes": [2, 2, 1], "floats": {"values": range(6)}}
    with playing(*[step({"sensors": [sensor]})] * 2) as envs:
        assert envs.time_steps["A"].inputs["observation"].tolist() == [[[[0, 2, 4]], [[1, 3, 5]]]]
