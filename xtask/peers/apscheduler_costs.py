"""Prints a cost of APScheduler with COUNT jobs that do nothing.

Usage: apscheduler_costs.py delay|fleet COUNT memory|sqlite
"""

import math
import resource
import sys
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path

from apscheduler.jobstores.memory import MemoryJobStore
from apscheduler.jobstores.sqlalchemy import SQLAlchemyJobStore
from apscheduler.schedulers.background import BackgroundScheduler

starts: list[float] = []


def job() -> None:
    starts.append(time.time())


def delay(count: int, store: MemoryJobStore | SQLAlchemyJobStore) -> float:
    """Milliseconds from the instant at which all are due until 99% have started."""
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
    return (sorted(starts)[math.ceil(count * 0.99) - 1] - due) * 1000


def fleet(count: int, store: MemoryJobStore | SQLAlchemyJobStore) -> str:
    """The time that adding them takes, and the memory that holds them."""
    scheduler = BackgroundScheduler(jobstores={"default": store}, timezone="Europe/Berlin")
    scheduler.start(paused=True)
    started = time.monotonic()
    for _ in range(count):
        scheduler.add_job(job, "cron", month=2, day=29, hour=3)
    seconds = time.monotonic() - started
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    scheduler.shutdown()
    return f"{seconds:.1f} s to add all; {pages * resource.getpagesize() / 2**20:.0f} MiB"


def sqlite_store(folder: str) -> SQLAlchemyJobStore:
    store = SQLAlchemyJobStore(f"sqlite:///{folder}/jobs.db")
    with store.engine.connect() as connection:
        connection.exec_driver_sql("PRAGMA journal_mode = WAL")
    return store


if __name__ == "__main__":
    _, cost, count, kept = sys.argv
    with tempfile.TemporaryDirectory() as scratch:
        measure = delay if cost == "delay" else fleet
        print(measure(int(count), sqlite_store(scratch) if kept == "sqlite" else MemoryJobStore()))
