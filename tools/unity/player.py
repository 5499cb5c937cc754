"""Stands in for a Unity build: it speaks the player's side of ML-Agents' protocol.

python -m tools.unity.player aiming --build=Aiming    # Writes the program Aiming
python -m tools.unity.player aiming                   # As pressing Play in the editor does
"""

import argparse
import base64
import json
import os
import shlex
import struct
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import grpc
import numpy as np

from tfppo.envs.unity import messages
from tools.unity.games import GAMES, Agent


def build(path: Path, *arguments: str) -> Path:
    """Writes a program that a trainer can launch, which plays with these `arguments`."""
    command = shlex.join([sys.executable, "-m", "tools.unity.player", *arguments])
    root = shlex.quote(str(Path(__file__).parents[2]))
    path.write_text(f'#!/bin/sh\nPYTHONPATH={root} exec {command} "$@"\n')
    path.chmod(0o755)
    return path


class Trainer:
    """The other side. `record` gets a line of JSON for each exchange, with both messages."""

    def __init__(self, port: int, record: str | None) -> None:
        options = [("grpc.enable_http_proxy", 0), ("grpc.initial_reconnect_backoff_ms", 100)]
        channel = grpc.insecure_channel(f"127.0.0.1:{port}", options)
        grpc.channel_ready_future(channel).result(timeout=60)
        self._call = channel.unary_unary(f"/{messages.SERVICE}/{messages.METHOD}")
        self._record = record

    def send(self, data: bytes) -> messages.Proto:
        try:
            reply = self._call(data)
        except grpc.RpcError:  # A trainer that closes may hang up before its last answer is out.
            reply = messages.Message(header={"status": messages.CLOSING}).SerializeToString()
        if self._record:
            with open(self._record, "a") as file:
                print(json.dumps([base64.b64encode(x).decode() for x in (data, reply)]), file=file)
        message = messages.Message.FromString(reply)
        if message.header.status != messages.OK:
            sys.exit()
        return message.input


class Scene:
    """Gathers what the agents say during a frame. `scores` gets each episode's time and return."""

    def __init__(self, seed: int, scores: str | None) -> None:
        self.rng, self.parameters = np.random.default_rng(seed), {}
        self._scores = open(scores or os.devnull, "a", buffering=1)  # noqa: SIM115
        self._announced: set[str] = set()
        self._clear()

    def _clear(self) -> None:
        self.message = messages.Message(header={"status": messages.OK})
        self._lists: dict[str, messages.Proto] = {}
        self._asking: dict[str, list[Agent]] = {}

    def _tell(self, agent: Agent, **fields: object) -> None:
        output, name = self.message.output, agent.behavior
        if name not in self._announced:
            self._announced.add(name)
            sizes = {"controls": agent.controls, "heads": len(agent.branches)}
            output.hello.behaviors.add(name=name, actions=sizes | {"branches": agent.branches})
        if name not in self._lists:
            self._lists[name] = output.step.behaviors.add(name=name).value.agents
        rewards = {"reward": agent.reward, "group_reward": agent.group_reward}
        self._lists[name].add(id=agent.id, group=agent.group, **rewards, **fields)
        agent.score += agent.reward + agent.group_reward
        agent.reward = agent.group_reward = 0.0

    def ask(self, agent: Agent, sensors: list[dict], forbidden: Sequence[bool] = ()) -> None:
        self._tell(agent, sensors=sensors, forbidden=forbidden)
        self._asking.setdefault(agent.behavior, []).append(agent)

    def end(self, agent: Agent, sensors: list[dict], timed_out: bool = False) -> None:
        self._tell(agent, sensors=sensors, done=True, timed_out=timed_out)
        self._scores.write(f"{time.time():.2f} {agent.score:.4f}\n")
        agent.score = 0.0

    def record(self, name: str, value: float, method: int = 0) -> None:
        packed = messages.pack(messages.STATISTICS, name, float(value), method)
        self.message.output.step.side_channel += packed

    def obey(self, orders: messages.Proto) -> None:
        for payload in messages.unpack(orders.side_channel, messages.PARAMETERS):
            self.parameters[payload[4:-8].decode()] = struct.unpack("<f", payload[-4:])[0]
        if orders.command == messages.STEP:
            given = {each.name: each.value.actions for each in orders.behaviors}
            for name, agents in self._asking.items():
                for agent, action in zip(agents, given[name], strict=True):
                    agent.continuous, agent.discrete = action.continuous[:], action.discrete[:]
        self._clear()


def play(trainer: Trainer, options: argparse.Namespace) -> None:
    hello = {"version": options.version, "abilities": messages.ABILITIES}
    greeting = messages.Message(header={"status": messages.OK}, output={"hello": hello})
    welcome = trainer.send(greeting.SerializeToString()).welcome
    scene = Scene(welcome.seed if options.seed is None else options.seed, options.scores)
    game = GAMES[options.game]
    areas = [game(scene) for _ in range(options.areas or game.count)]
    while True:
        orders = trainer.send(scene.message.SerializeToString()).orders
        scene.obey(orders)
        for area in areas if orders.command == messages.RESET else ():
            area.begin()
        while not scene.message.output.step.behaviors:  # Unity calls only with something to say.
            for area in areas:
                area.advance()


def replay(trainer: Trainer, path: str) -> None:
    """Sends the player's messages of a recording, whatever the answers are."""
    for line in Path(path).read_text().splitlines():
        trainer.send(base64.b64decode(json.loads(line)[0]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("game", choices=GAMES, nargs="?")
    parser.add_argument("--mlagents-port", type=int, default=5004)
    parser.add_argument("--areas", type=int)
    parser.add_argument("--seed", type=int, help="in place of the trainer's")
    parser.add_argument("--version", default=messages.VERSION)
    for name in ("--build", "--record", "--replay", "--scores", "-logFile"):
        parser.add_argument(name)
    for name in ("-nographics", "-batchmode"):
        parser.add_argument(name, action="store_true")
    options = parser.parse_args()
    if options.build:
        build(Path(options.build), *(x for x in sys.argv[1:] if not x.startswith("--build=")))
        return
    print("Started with", *sys.argv[1:], flush=True)
    trainer = Trainer(options.mlagents_port, options.record)
    if options.replay:
        replay(trainer, options.replay)
    else:
        play(trainer, options)


if __name__ == "__main__":
    main()
