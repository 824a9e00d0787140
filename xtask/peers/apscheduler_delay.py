"""Prints APScheduler's start delay in milliseconds, at the 99th percentile, for N empty jobs due at one instant.

Jobs are kept in memory, which is its fastest store.
"""

import math
import sys
import time
from datetime import UTC, datetime

from apscheduler.schedulers.background import BackgroundScheduler  # type: ignore[import-not-found]


def main(count: int) -> None:
    due = math.ceil(time.time() + 1 + count / 2000)
    start = datetime.fromtimestamp(due, UTC)
    starts: list[float] = []
    scheduler = BackgroundScheduler(timezone=UTC, job_defaults={"misfire_grace_time": None})
    for _ in range(count):
        scheduler.add_job(lambda: starts.append(time.time()), "interval", hours=1, start_date=start)
    scheduler.start()
    if time.time() > due:
        sys.exit("adding the jobs took too long")
    while len(starts) < count:
        time.sleep(0.1)
    scheduler.shutdown()
    print((sorted(starts)[math.ceil(count * 0.99) - 1] - due) * 1000)


if __name__ == "__main__":
    main(int(sys.argv[1]))
