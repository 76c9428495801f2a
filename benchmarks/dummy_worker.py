"""The real worker loop around trials that only sleep, each noted in a file outside the database.

The service benchmark and the tests start it as a process; it prints "ready", then waits for a line.
"""

import argparse
import json
import os
import sys
import time
import zlib
from collections.abc import Callable
from pathlib import Path

from starnet.data.errors import StarnetError
from starnet.models.settings import RACE_STAGES
from starnet.search.storage.catalog import find_studies
from starnet.search.storage.database import GRACE_SECONDS, Database
from starnet.search.strategy.space import Params, configuration_key
from starnet.search.trial import Leg, Result, State
from starnet.search.workers.worker import Worker

MODEL_BYTES = 50_000


def dummy_score(params: Params) -> float:
    return zlib.crc32(configuration_key(params).encode()) / 2**32


class DummyObjective:
    """Writes as much as a real trial on IHDP does."""

    def __init__(self, seconds: float = 0.0, log: Path | None = None, stages: bool = False) -> None:
        self._seconds, self._log = seconds, log
        self._stages = RACE_STAGES if stages else ()

    def cost(self, params: Params) -> float:
        return float(params.get("width", 1))

    def __call__(
        self, leg: Leg, on_progress: Callable[[float], None], should_prune: Callable[[int, float], bool]
    ) -> Result:
        params = leg.entry.params
        started, score = time.time(), dummy_score(params)
        self._note("start", params)
        time.sleep(self._seconds)
        self._note("end", params)
        for members in self._stages:
            should_prune(members, score)
        attributes = dict.fromkeys(["test_pehe", "test_ate_error", "r_loss", "dr_loss"], 1 - score)
        model = configuration_key(params).encode().ljust(MODEL_BYTES)
        state, seconds = State.WAITING if leg.pause_at else State.COMPLETE, time.time() - started
        return Result(state, score, self.cost(params), seconds, attributes, model, b"-", leg.pause_at or 0)

    def conclude(self) -> None:
        pass

    def _note(self, event: str, params: Params) -> None:
        if self._log is not None:
            record = {
                "event": event,
                "key": configuration_key(params),
                "pid": os.getpid(),
                "time": time.time(),
                "cpu": time.process_time(),
            }
            with self._log.open("a") as log:
                log.write(json.dumps(record) + "\n")


def read_log(log: Path, event: str) -> list[dict]:
    lines = log.read_text().split("\n")[:-1] if log.exists() else []
    return [record for record in map(json.loads, lines) if record["event"] == event]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", type=Path)
    parser.add_argument("--seconds", type=float, default=0.0)
    parser.add_argument("--grace", type=float, default=GRACE_SECONDS)
    parser.add_argument("--stages", action="store_true", help="report intermediate scores, as a bag does")
    args = parser.parse_args()
    try:
        database = Database(grace=args.grace)
        studies = find_studies(database)
        print("ready", flush=True)
        sys.stdin.readline()
        with Worker(
            database, lambda _: DummyObjective(args.seconds, args.log, args.stages)
        ).running() as worker:
            worker.serve(studies)
    except StarnetError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
