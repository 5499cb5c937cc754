import contextlib
import re
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from tests.envs.unity.script import agent, playing, step
from tfppo import Config
from tfppo.config.safe_mode import vet_code
from tfppo.envs.make import make_envs
from tfppo.envs.unity import messages
from tfppo.errors import EnvError, UsageError
from tools.unity import player
from tools.unity.judge import free_port


def program(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def test_builds_get_their_own_ports_on_loopback_and_end_with_the_run(tmp_path):
    player.build(tmp_path / "Dock.x86_64", "dock", "--areas=2")
    kwargs = {"probe_steps": 2, "no_graphics": True}
    config = Config(num_env=2, env_kwargs=kwargs)
    with contextlib.closing(make_envs(f"unity/{tmp_path}/Dock", config)) as envs:
        envs.reset()
        lines = [each.scene.line for each in envs.vectorizer.lanes]
        ports, sockets = {line.port for line in lines}, psutil.Process().net_connections()
        listening = [x.laddr for x in sockets if x.status == "LISTEN" and x.laddr.port in ports]
        assert [x.ip.removeprefix("::ffff:") for x in listening] == ["127.0.0.1"] * 2
        builds = [x for x in psutil.Process().children() if "--mlagents-port" in x.cmdline()]
        assert ["-nographics" in each.cmdline() for each in builds] == [True, True]
        seen = envs.time_steps["Puck"].inputs["observation"]
        assert len({row.tobytes() for row in seen}) == 4
        envs.set_attr("parameters", [{"radius": 5}, {"radius": 0}])
        assert envs.get_attr("radius") == (5, 0)
        assert [each.env for each in envs.step()] == [0, 0]
    assert not any(each.is_running() for each in builds)
    assert not any(Path(line.log).exists() for line in lines)


def test_a_hung_build_and_its_child_end_with_a_trainer_that_is_killed(tmp_path):
    build = program(tmp_path / "Hung", f"sleep 600 & echo $$ $! > {tmp_path}/pids; wait")
    code = f"from tfppo.envs.make import make_envs; make_envs('unity/{build}')"
    trainer = psutil.Popen([sys.executable, "-c", code], env=environment(tmp_path))
    while trainer.poll() is None and len(trainer.children(recursive=True)) < 3:
        time.sleep(0.05)
    started = trainer.children(recursive=True)
    trainer.kill(), trainer.wait()
    alive = psutil.wait_procs(started, timeout=10)[1]
    assert len(started) == 3 and [x for x in alive if x.status() != "zombie"] == []


def environment(folder):
    return psutil.Process().environ() | {"TMPDIR": str(folder)}


def test_python_exits_while_a_scene_is_open(tmp_path):
    build = player.build(tmp_path / "Dock", "dock", "--areas=1")
    code = f"from tfppo.envs.make import make_envs; envs = make_envs('unity/{build}')"
    subprocess.run([sys.executable, "-c", code], check=True, timeout=120, env=environment(tmp_path))


@pytest.mark.parametrize(
    ("text", "problem"),
    [("exit 3", "exit status 3"), ("kill -SEGV $$", "signal 11"), ("sleep 600", "silent for 2 s")],
)
def test_a_build_that_fails_is_named_with_its_log(tmp_path, text, problem):
    build = program(tmp_path / "Game", f"echo last words; {text}")
    with pytest.raises(EnvError, match=problem) as error:
        make_envs(f"unity/{build}", Config(env_timeout=2))
    log = Path(re.search("Its log is (.*)", str(error.value))[1])
    assert log.read_text().startswith("last words")
    log.unlink()


def test_a_build_that_cannot_start(tmp_path):
    with pytest.raises(UsageError, match="no Unity build at"):
        make_envs(f"unity/{tmp_path}/Game")
    (tmp_path / "Game").touch()
    with pytest.raises(UsageError, match="Permission denied"):
        make_envs(f"unity/{tmp_path}/Game")
    taken = socket.create_server(("127.0.0.1", port := free_port()))
    with taken, pytest.raises(UsageError, match=f"Port {port} is in use"):
        make_envs(f"unity/{tmp_path}/Game", Config(env_kwargs={"base_port": port}))


FINE = step(agent(1))
DAMAGED = {
    "bytes": b"\xff\xff\xff",
    "nothing": b"",
    "other sensors": step({"id": 1}),
    "few numbers": step({"sensors": [{"shape": [1]}]}),
    "no picture": step({"sensors": [{"shape": [1], "compressed": 1, "pngs": b"junk"}]}),
    "mask": step(agent(1, forbidden=[True])),
    "side channel": step(agent(1), side_channel=messages.pack(messages.STATISTICS, "a")),
}


@pytest.mark.parametrize("name", DAMAGED)
def test_a_malformed_message(name):
    with playing(FINE, FINE, DAMAGED[name]) as envs, pytest.raises(EnvError, match="malformed"):
        envs.step()


def test_another_major_version_and_a_player_that_quits():
    with pytest.raises(EnvError, match=r"version 2\.0\.0"), playing(FINE, version="2.0.0"):
        pass
    leaving = messages.Message(header={"status": 400}).SerializeToString()
    newer = playing(FINE, FINE, leaving, version="1.9.0")
    with newer as envs, pytest.raises(EnvError, match="has quit"):
        envs.step()


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"num_env": 2}, "num_env"),
        ({"opponent": "random"}, "opponent"),
        ({"nepisodes": 2}, "nepisodes"),
        ({"vectorizer": "process"}, "vectorizer"),
        ({"env_kwargs": {"timescale": 2}}, "timescale"),
        ({"env_kwargs": {"time_scale": 0}}, "time_scale"),
        ({"env_kwargs": {"base_port": "x"}}, "base_port"),
        ({"env_kwargs": {"parameters": {"level": "hard"}}}, "level"),
    ],
)
def test_settings_are_refused_before_anything_is_awaited(settings, named):
    with pytest.raises(UsageError, match=named):
        make_envs("unity/editor", Config(**settings))


def test_a_stored_run_may_launch_only_a_build_of_the_users(tmp_path):
    def vet(path, safe_mode=None):
        vet_code(Config(env=f"unity/{path}"), ["env"], tmp_path / "run", safe_mode)

    vet(tmp_path / "Game"), vet("editor", True)
    for arguments in [(tmp_path / "run/Game",), (sys.executable,), (tmp_path / "Game", True)]:
        with pytest.raises(UsageError, match="names code"):
            vet(*arguments)
