"""A player that says what a test has written down. It connects as the editor does."""

import contextlib
import threading

from tfppo import Config
from tfppo.envs.make import make_envs
from tfppo.envs.unity import messages
from tools.unity.judge import free_port
from tools.unity.player import Trainer

HEADER = {"status": 200}


def agent(id, seen=0.0, **fields):
    return {"id": id, "sensors": [{"shape": [1], "floats": {"values": [seen]}}], **fields}


def step(*agents, name="A?team=0", side_channel=b""):
    hello = {"behaviors": [{"name": name, "actions": {"heads": 1, "branches": [2]}}]}
    behaviors = [{"name": name, "value": {"agents": agents}}]
    output = {"hello": hello, "step": {"behaviors": behaviors, "side_channel": side_channel}}
    return messages.Message(header=HEADER, output=output).SerializeToString()


@contextlib.contextmanager
def playing(*steps, version="1.5.0", kwargs=None, probed=1, **settings):
    """The first `probed` of the steps are for the probe. Yields the environments, reset."""
    hello = {"version": version, "log_path": ""}
    greeting = messages.Message(header=HEADER, output={"hello": hello}).SerializeToString()
    port = free_port()

    def play():
        trainer = Trainer(port, None)
        with contextlib.suppress(SystemExit):
            for data in (greeting, messages.Message(header=HEADER).SerializeToString(), *steps):
                trainer.send(data)

    thread = threading.Thread(target=play, daemon=True)
    thread.start()
    kwargs = {"base_port": port, "probe_steps": probed - 1, **(kwargs or {})}
    config = Config(env_kwargs=kwargs, **settings)
    with contextlib.closing(make_envs("unity/editor", config)) as envs:
        envs.reset()
        yield envs
    thread.join()
