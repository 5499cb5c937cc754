"""Stands in for tfppo-train, or with no --log_path for tfppo-eval. It scores --score + --seed."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

flags = dict(argument[2:].partition("=")[::2] for argument in sys.argv[1:])
run = Path(flags.get("log_path") or flags["load_path"])
with open(run / "calls", "a") as calls:
    print(json.dumps(flags), file=calls)

if "log_path" not in flags:
    print("Evaluating")
    print(json.dumps({"mean_return": 77.0, "std_return": 0, "episodes": int(flags["episodes"])}))
    sys.exit()
if "refuse" in flags or (run / "refuse").exists():
    print("error: --refuse cannot change.", file=sys.stderr)
    sys.exit(2)
if "crash" in flags:
    raise RuntimeError("out of luck")

if "die" in flags:
    os.kill(os.getpid(), signal.SIGKILL)

(run / "metadata.json").write_text('{"finished": false}')
if "stall" in flags:  # It has a child, and neither heeds SIGTERM.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    child = subprocess.Popen([sys.executable, "-S", "-c", "import time; time.sleep(60)"])
    (run / "started").touch()
    child.wait()
if "until" in flags:  # Runs until this many runs have started, or until SIGTERM.

    def stop(number, _):
        time.sleep(0.3)
        (run / "checkpoint").touch()
        sys.exit(128 + number)

    signal.signal(signal.SIGTERM, stop)
    (run / "started").touch()
    deadline = time.monotonic() + 60
    while len(list(run.parent.glob("*/started"))) < int(flags["until"]):
        assert time.monotonic() < deadline
        time.sleep(0.01)

header = json.dumps({"t_start": 0, "env_id": flags["env"]})
score = float(flags.get("score", 0)) + int(flags["seed"])
(run / "0.0.monitor.csv").write_text(f"#{header}\nr,l,t\n{score},10,1\n")
if "log" in flags:  # The columns of its progress.csv.
    (run / "progress.csv").write_text(f"misc/total_timesteps,misc/time_elapsed,{flags['log']}\n")
if "append" in flags:
    with open(flags["append"], "a") as file:
        print("# A run was here.", file=file)
if "save_path" in flags:
    Path(flags["save_path"]).write_text(str(score))
if (run / "fail").exists():
    sys.exit(1)
(run / "metadata.json").write_text('{"finished": true}')
