"""Prints APScheduler's start delay in milliseconds, at the 99th percentile, for empty jobs due at one instant.

Usage: apscheduler_delay.py COUNT memory|sqlite
"""

import math
import sys
import tempfile
import time
from datetime import UTC, datetime

from apscheduler.jobstores.memory import MemoryJobStore
from apscheduler.jobstores.sqlalchemy import SQLAlchemyJobStore
from apscheduler.schedulers.background import BackgroundScheduler

starts: list[float] = []


def job() -> None:
    starts.append(time.time())


def delay(count: int, store: MemoryJobStore | SQLAlchemyJobStore) -> float:
    scheduler = BackgroundScheduler({"apscheduler.job_defaults.misfire_grace_time": 3600}, timezone=UTC)
    scheduler.add_jobstore(store)
    due = math.ceil(time.time() + 1 + count / (500 if isinstance(store, SQLAlchemyJobStore) else 2000))
    for _ in range(count):
        scheduler.add_job(job, "interval", hours=1, start_date=datetime.fromtimestamp(due, UTC))
    scheduler.start()
    if time.time() > due:
        sys.exit("adding the jobs took too long")
    while len(starts) < count:
        time.sleep(0.1)
    scheduler.shutdown()
    return sorted(starts)[math.ceil(count * 0.99) - 1] - due


def sqlite_store(folder: str) -> SQLAlchemyJobStore:
    store = SQLAlchemyJobStore(f"sqlite:///{folder}/jobs.db")
    with store.engine.connect() as connection:
        connection.exec_driver_sql("PRAGMA journal_mode = WAL")
    return store


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(delay(int(sys.argv[1]), sqlite_store(scratch) if sys.argv[2] == "sqlite" else MemoryJobStore()) * 1000)
