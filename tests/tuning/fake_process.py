"""Speaks for a worker process without training. Its setting `nstep_horizon` is what it does."""

import json
import os
import signal
import sys
import time
from multiprocessing.connection import Listener

SCORE, CRASH, HANG, RETIRE = "1", "2", "3", "4"

if __name__ == "__main__":
    with Listener(sys.argv[1]) as listener, listener.accept() as connection:
        while connection.poll(None):
            try:
                job = json.loads(connection.recv_bytes())["settings"]["nstep_horizon"]
            except EOFError:
                break
            if job == CRASH:
                os.kill(os.getpid(), signal.SIGKILL)
            time.sleep(600 * (job == HANG))
            outcome = {"ending": "finished", "score": os.getpid(), "spent": job == RETIRE}
            connection.send_bytes(json.dumps({"outcome": outcome}).encode())
