"""The stand-in player's games. Each is one training area, and a scene has several."""

import dataclasses
import io
import itertools
from collections.abc import Sequence

import numpy as np
from PIL import Image

from tfppo.examples import aiming

#: What a sensor says of each of its axes.
PLAIN, SPATIAL, VARIABLE = 1, 2, 4
_ids, _groups = itertools.count(), itertools.count(1)


@dataclasses.dataclass
class Agent:
    """As in Unity, rewards add up until the agent next decides or ends."""

    behavior: str
    controls: int = 0
    branches: tuple[int, ...] = ()
    group: int = 0
    id: int = dataclasses.field(default_factory=lambda: next(_ids))
    reward: float = 0.0
    group_reward: float = 0.0
    score: float = 0.0
    continuous: Sequence[float] = ()
    discrete: Sequence[int] = ()


def vector(*values: float) -> dict:
    return {"shape": [len(values)], "floats": {"values": values}, "axes": [PLAIN]}


def array(values: np.ndarray, axes: list[int]) -> dict:
    return {"shape": values.shape, "floats": {"values": values.ravel().tolist()}, "axes": axes}


def items(rows: np.ndarray, room: int) -> dict:
    """As a BufferSensor sends them: followed by rows of zeros."""
    return array(np.pad(rows, [(0, room - len(rows)), (0, 0)]), [VARIABLE, PLAIN])


def picture(pixels: np.ndarray, channels: Sequence[int] = ()) -> dict:
    """uint8 [3n, height, width] as n PNGs. `channels` says where each plane goes, or -1."""
    pngs = io.BytesIO()
    for planes in np.split(pixels, len(pixels) // 3):
        Image.fromarray(planes.transpose(1, 2, 0)).save(pngs, "PNG", compress_level=1)
    shape = [max(channels) + 1 if channels else len(pixels), *pixels.shape[1:]]
    about = {"shape": shape, "channels": channels, "axes": [PLAIN, SPATIAL, SPATIAL]}
    return about | {"compressed": 1, "pngs": pngs.getvalue()}


class Area:
    """`scene` has `rng`, `parameters`, and the methods `ask`, `end` and `record`."""

    count = 32

    def __init__(self, scene) -> None:
        self.scene, self.rng = scene, scene.rng

    def begin(self) -> None:
        """Starts an episode, and asks for the first decisions."""
        raise NotImplementedError

    def advance(self) -> None:
        """One frame, with the agents' latest actions."""
        raise NotImplementedError


class Aiming(Area):
    """tfppo's aiming game: hybrid actions, a mask, a time limit and a task id in element 0."""

    def __init__(self, scene) -> None:
        super().__init__(scene)
        self.agent, self.game = Agent("Gunner?team=0", 2, (3, 2)), aiming.Aiming()
        self.game.np_random = self.rng

    def _sensors(self, seen: dict) -> list[dict]:
        return [vector(seen["type"], *seen["offset"].tolist(), *seen["drift"].tolist())]

    def begin(self) -> None:
        self.scene.ask(self.agent, self._sensors(self.game.reset()[0]))

    def advance(self) -> None:
        agent = self.agent
        move, fire = agent.discrete
        action = {"move": move - 1, "fire": fire, "aim": 2 * np.array(agent.continuous)}
        seen, agent.reward, _, timed_out, info = self.game.step(action)
        if timed_out:
            self.scene.record("hits", info["hits"])
            self.scene.end(agent, self._sensors(seen), timed_out=True)
            self.begin()
        else:
            self.scene.ask(agent, self._sensors(seen), (seen["action_mask"] == 0).tolist())


class Dock(Area):
    """A puck with inertia must come within `radius` of the origin, and not leave the table.

    It decides on every second frame, and can end on any.
    """

    def __init__(self, scene) -> None:
        super().__init__(scene)
        self.agent = Agent("Puck?team=0", 2)

    def _sensors(self) -> list[dict]:
        return [vector(self.place.real, self.place.imag, self.speed.real, self.speed.imag)]

    def begin(self) -> None:
        self.place = complex(0.8 * np.exp(2j * np.pi * self.rng.random()))
        self.speed, self.frames = 0j, 0
        self.scene.ask(self.agent, self._sensors())

    def advance(self) -> None:
        self.speed = 0.9 * self.speed + 0.2 * complex(*self.agent.continuous)
        self.place += 0.1 * self.speed
        self.frames += 1
        docked = abs(self.place) < self.scene.parameters.get("radius", 0.15)
        lost = abs(self.place) > 1.5
        self.agent.reward += docked - lost - 0.01
        if docked or lost or self.frames == 100:
            self.scene.end(self.agent, self._sensors(), timed_out=not (docked or lost))
            self.begin()
        elif self.frames % 2 == 0:
            self.scene.ask(self.agent, self._sensors())


class Gate(Area):
    """Two of a group. The one with the key must give its life to open a gate, at a cost of 0.1.

    Four frames later the group earns 1, if the other is still there. The best mean is 0.45 for
    what the two receive while they live.
    """

    count = 16

    def __init__(self, scene) -> None:
        super().__init__(scene)
        group = next(_groups)
        self.pair = [Agent("Raider?team=0", 0, (2,), group) for _ in range(2)]

    def _sensors(self, agent: Agent) -> list[dict]:
        return [vector(agent is self.holder, self.frames / 5)]

    def begin(self) -> None:
        self.alive, self.frames = list(self.pair), 0
        self.holder = self.pair[self.rng.integers(2)]
        for agent in self.alive:
            self.scene.ask(agent, self._sensors(agent))

    def advance(self) -> None:
        self.frames += 1
        for agent in [each for each in self.alive if each.discrete[0]]:
            agent.reward -= 0.1
            self.alive.remove(agent)
            self.scene.end(agent, self._sensors(agent))
        for agent in self.alive:
            if self.frames < 5:
                self.scene.ask(agent, self._sensors(agent), [False, True])
            else:
                agent.group_reward += self.holder not in self.alive
                self.scene.end(agent, self._sensors(agent))
        if self.frames == 5 or not self.alive:
            self.begin()


class Spot(Area):
    """Say in which quarter of a picture the spot is, and if any of a few items is red."""

    count = 8

    def __init__(self, scene) -> None:
        super().__init__(scene)
        self.agent = Agent("Spotter?team=0", 0, (4, 2))

    def begin(self) -> None:
        row, column = self.rng.integers(2, size=2)
        pixels = np.zeros((3, 20, 20), np.uint8)
        pixels[1, 10 * row + 2 : 10 * row + 8, 10 * column + 2 : 10 * column + 8] = 255
        red = self.rng.random(self.rng.integers(5)) < 0.3
        self.answer = [2 * row + column, red.any()]
        self.sensors = [picture(pixels), items(np.stack([red, ~red], 1).astype(float), 4)]
        self.scene.ask(self.agent, self.sensors)

    def advance(self) -> None:
        self.agent.reward = float(np.mean(np.equal(self.agent.discrete, self.answer)))
        self.scene.end(self.agent, self.sensors)
        self.begin()


class Zoo(Area):
    """All that the protocol can say, at random. There is nothing to learn.

    Two teams of Players are a group each. Birds come and go, and have every kind of sensor.
    Rewards depend on the actions and on the parameter `bonus`.
    """

    count = 2

    def __init__(self, scene) -> None:
        super().__init__(scene)
        teams = [(f"Player?team={team}", 2, (3, 2), next(_groups)) for team in range(2)]
        self.teams = [[Agent(*team) for _ in range(2)] for team in teams]
        self.birds = [Agent("Bird?team=0", 0, (4,))]

    def _sensors(self, agent: Agent) -> list[dict]:
        rng = self.rng
        if agent.group:
            return [vector(rng.integers(2), *rng.normal(size=2))]

        def noise(planes: int) -> np.ndarray:
            return rng.integers(256, size=(planes, 1, 10), dtype=np.uint8).repeat(8, axis=1)

        return [
            picture(noise(3)),
            picture(noise(6), [0, 1, 2, 3, -1, -1]),
            picture(noise(3), [0, 0, 0]),
            array(rng.random((2, 3, 4)), [PLAIN, SPATIAL, SPATIAL]),
            items(rng.normal(size=(rng.integers(4), 2)), 3),
            vector(*rng.normal(size=2)),
        ]

    def _ask(self, agent: Agent) -> None:
        forbidden = [[i == self.rng.integers(9) for i in range(size)] for size in agent.branches]
        flat = [bool(x and not all(branch)) for branch in forbidden for x in branch]
        self.scene.ask(agent, self._sensors(agent), flat if any(flat) else ())

    def begin(self) -> None:
        self.alive = [list(team) for team in self.teams]
        for agent in itertools.chain(*self.alive, self.birds):
            self._ask(agent)

    def _live(self, agents: list[Agent], doomed: bool) -> list[Agent]:
        """Those that are still there after this frame."""
        left = []
        for agent in agents:
            bonus = self.scene.parameters.get("bonus", 0)
            agent.reward += sum(agent.continuous) + sum(agent.discrete) + bonus
            if doomed or self.rng.random() < 0.08:
                self.scene.end(agent, self._sensors(agent), timed_out=self.rng.random() < 0.4)
            else:
                left.append(agent)
                if self.rng.random() < 0.6:
                    self._ask(agent)
        return left

    def advance(self) -> None:
        for team, alive in zip(self.teams, self.alive, strict=True):
            shared = self.rng.normal()
            for agent in alive:
                agent.group_reward += shared
            alive[:] = self._live(alive, doomed=self.rng.random() < 0.1)
            if not alive:
                alive[:] = team
                for agent in team:
                    self._ask(agent)
        self.birds = self._live(self.birds, doomed=False)
        if len(self.birds) < 2 and self.rng.random() < 0.2:
            self.birds.append(Agent("Bird?team=0", 0, (4,)))
            self._ask(self.birds[-1])
        for method, name in enumerate(["Zoo/mean", "Zoo/last", "Zoo/sum"]):
            self.scene.record(name, self.rng.random(), method)


GAMES = {game.__name__.lower(): game for game in (Aiming, Dock, Gate, Spot, Zoo)}
