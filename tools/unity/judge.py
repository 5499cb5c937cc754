"""Compares tfppo with Unity's own ML-Agents package, on the stand-in player. It needs micromamba.

    python -m tools.unity.judge WORK protocol    # Both clients see and send the same
    python -m tools.unity.judge WORK model       # Both export the same interface
    python -m tools.unity.judge WORK race        # Time to mlagents-learn's final score

The folder WORK gets the official package, under conda-forge's Python 3.10.12, and the runs.
"""

import argparse
import gzip
import json
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from tools.unity import conformity, player
from tools.unity.games import GAMES

#: Where the tests keep what the official package said.
KEPT = Path(__file__).parents[2] / "tests/envs/unity"
#: A score is the mean return of this many successive episodes, as the player counts it.
WINDOW = 500


def official(work: Path) -> list[str]:
    """The command that runs official.py. The first call installs what that needs."""
    home = work / "official"
    python = str(home / "bin/python")
    if not (home / "bin/mlagents-learn").exists():
        packages = ["python=3.10.12", "pytorch-cpu>=2.1.1,<2.5", "numpy=1.23.5", "setuptools<80"]
        create = ["micromamba", "create", "-y", "-p", str(home), "-c", "conda-forge", "pip"]
        subprocess.run([*create, *packages], check=True)
        subprocess.run([python, "-m", "pip", "install", "mlagents==1.1.0"], check=True)
    return [python, str(Path(__file__).with_name("official.py"))]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def protocol(command: list[str], folder: Path, game: str, options: argparse.Namespace) -> None:
    wires = {side: folder / f"{side}.wire" for side in ("official", "tfppo")}
    theirs, ours = (
        player.build(folder / side, game, "--seed=0", f"--record={wire}")
        for side, wire in wires.items()
    )
    printed = subprocess.check_output([*command, "watch", theirs, str(free_port())], text=True)
    seen = json.loads(printed.splitlines()[-1])
    counts = conformity.require_same_sight(ours, seen)
    wire = wires["official"].read_text()
    exchanges = conformity.require_same_orders(wires["tfppo"].read_text(), wire)
    print(f"{game}: the same in {exchanges} exchanges, with {dict(counts)}")
    if options.keep and game == "zoo":
        kept = json.dumps(seen | {"wire": wire}).encode()
        (KEPT / "official_client.json.gz").write_bytes(gzip.compress(kept, mtime=0))


def learn(command: list[str], folder: Path, build: Path, seed: int, **changes: object) -> list[str]:
    """The command for mlagents-learn, with its defaults but for the `changes`."""
    (folder / "changes.yaml").write_text(json.dumps({"default_settings": changes}))
    flags = [f"--env={build}", f"--results-dir={folder}", "--run-id=learned", f"--seed={seed}"]
    return [*command, "learn", str(folder / "changes.yaml"), *flags, f"--base-port={free_port()}"]


def train(folder: Path, build: Path, seed: int, *flags: str) -> list[str]:
    ours = [f"--env=unity/{build}", f"--log_path={folder / 'trained'}", f"--seed={seed}"]
    return [sys.executable, "-m", "tfppo.cli.train", *ours, *flags]


def interface(path: Path) -> dict:
    """An ONNX file's inputs and outputs, and what comes out for zeros in batches of 1 and 3."""
    import onnxruntime

    session = onnxruntime.InferenceSession(path)

    def described(tensors: list) -> dict:
        return {
            x.name: [x.type, *(n if type(n) is int else None for n in x.shape)] for x in tensors
        }

    inputs, outputs = described(session.get_inputs()), described(session.get_outputs())
    for rows in (1, 3):
        zeros = {name: np.zeros((rows, *x[2:]), np.float32) for name, x in inputs.items()}
        for name, values in zip(outputs, session.run(None, zeros), strict=True):
            is_constant = name.endswith(("_shape", "_number", "_size"))
            found = values.tolist() if is_constant else list(values.shape)
            outputs[name] = [outputs[name][0], *outputs[name][1:] * (rows > 1), found]
    return {"inputs": inputs, "outputs": outputs}


def model(command: list[str], folder: Path, game: str, options: argparse.Namespace) -> None:
    """The aiming game gets a memory, of the same size on both sides."""
    build, remembers = player.build(folder / game, game), game == "aiming"
    memory = {"memory": {"memory_size": 32, "sequence_length": 8}} if remembers else {}
    changes = {"max_steps": 1500, "hyperparameters": {"buffer_size": 1024, "batch_size": 512}}
    changes["trainer_type"] = "ppo"
    flags = ["--num_timesteps=16", "--nsteps=16", "--noxla"]
    flags += ["--network=lstm", "--nlstm=16"] * remembers
    export = [sys.executable, "-m", "tfppo.cli.export", "--format=unity"]
    with (folder / "output.log").open("w") as log:
        for each in (
            learn(command, folder, build, options.seed, **changes, network_settings=memory),
            train(folder, build, options.seed, *flags),
            [*export, f"--load_path={folder / 'trained'}", f"--export_path={folder / 'ours.onnx'}"],
        ):
            subprocess.run(each, check=True, stdout=log, stderr=log)
    theirs, ours = interface(next(folder.glob("learned/*.onnx"))), interface(folder / "ours.onnx")
    assert ours == theirs, f"{ours}\n{theirs}"
    print(f"{game}: the same {', '.join([*ours['inputs'], *ours['outputs']])}")
    if options.keep and remembers:
        (KEPT / "official_model.json").write_text(json.dumps(theirs) + "\n")


def timed(command: list[str], scores: Path, target: float = np.inf) -> tuple[float, float, float]:
    """The score, and the seconds of wall time and of CPU, at the `target` or else at the end."""
    scores.touch()
    start, used, score = time.time(), {}, -np.inf
    with scores.with_suffix(".log").open("w") as log, scores.open() as lines:
        trainer, returns, rest = psutil.Popen(command, stdout=log, stderr=log), [], ""
        while score < target and trainer.poll() is None:
            time.sleep(0.5)
            for each in (trainer, *trainer.children(recursive=True)):
                try:
                    used[each.pid] = sum(each.cpu_times()[:2])
                except psutil.NoSuchProcess:
                    continue
            *whole, rest = (rest + lines.read()).split("\n")
            returns += [float(line.split()[1]) for line in whole]
            score = np.mean(returns[-WINDOW:]) if len(returns) >= WINDOW else score
        seconds = time.time() - start
        if trainer.poll():
            sys.exit(f"The trainer has failed. See {log.name}")
        if trainer.poll() is None:
            trainer.terminate()
        trainer.wait()
    return float(score), seconds, sum(used.values())


def race(command: list[str], folder: Path, game: str, options: argparse.Namespace) -> None:
    """Both times begin at the command's launch, and CPU seconds include the player's."""
    theirs, ours = (
        player.build(folder / side, game, f"--scores={folder / side}.scores")
        for side in ("official", "tfppo")
    )
    kept = folder.parent / f"official-{game}-{options.seed}.json"
    if not (options.reuse and kept.exists()):
        trainer = "poca" if game == "gate" else "ppo"  # Its PPO ignores a group's reward.
        learning = learn(command, folder, theirs, options.seed, trainer_type=trainer)
        kept.write_text(json.dumps(timed(learning, folder / "official.scores")))
    target, *slow = json.loads(kept.read_text())
    print(f"{game}: mlagents-learn ends at {target:.3f} in {slow[0]:.0f} s, {slow[1]:.0f} s of CPU")
    training = train(folder, ours, options.seed, "--num_timesteps=15625")
    score, *fast = timed(training, folder / "tfppo.scores", target)
    verdict = "reaches" if score >= target else "stays below that, with"
    ratios = " and ".join(f"{a / b:.2f}" for a, b in zip(fast, slow, strict=True))
    print(
        f"{game}: tfppo {verdict} {score:.3f} in {fast[0]:.0f} s, {fast[1]:.0f} s: {ratios} of it"
    )


def main() -> None:
    points = {protocol: GAMES, model: ["aiming", "dock", "spot"], race: ["aiming", "dock", "gate"]}
    by_name = {point.__name__: point for point in points}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("work", type=Path)
    parser.add_argument("point", choices=by_name)
    parser.add_argument("--games", nargs="+", choices=GAMES)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", action="store_true", help="renew what the tests compare with")
    parser.add_argument("--reuse", action="store_true", help="race against the last official run")
    options = parser.parse_args()
    work, point = options.work.absolute(), by_name[options.point]
    work.mkdir(parents=True, exist_ok=True)
    for game in options.games or points[point]:
        folder = Path(tempfile.mkdtemp(prefix=f"{options.point}-{game}-", dir=work))
        point(official(work), folder, game, options)


if __name__ == "__main__":
    main()
