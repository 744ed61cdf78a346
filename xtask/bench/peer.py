"""Run one query on one engine: peer.py ENGINE QUERY.

The query's $NAMES come from the environment, and its result goes to $OUTPUT. Prints the seconds spent after
the engine is imported, so that a peer is not charged for starting Python. If $FEED is set, that shell command
writes the input into a pipe, for input that the engine reads slowly or not at all.
"""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from string import Template
from typing import Any

OUTPUT = os.environ["OUTPUT"]
FORMAT = os.environ.get("FORMAT", "tsv")
MEMORY_MB = int(os.environ.get("MEMORY_MB", "0"))

Work = Callable[[], object]


def duckdb(query: str) -> Work:
    import duckdb

    db = duckdb.connect(config={"temp_directory": "duckdb-spills", "autoinstall_known_extensions": False})
    db.execute("set enable_progress_bar=false")
    if MEMORY_MB:
        db.execute(f"set memory_limit='{MEMORY_MB}MB'")
    options = {
        "tsv": "format csv, delimiter '\t', header false, quote '', escape ''",
        "csv": "format csv, header true",
        "jsonl": "format json",
    }[FORMAT]
    return lambda: db.execute(f"copy ({query}) to '{OUTPUT}' ({options})")


def clickhouse(query: str) -> Work:
    import chdb

    name = {"tsv": "TSVRaw", "csv": "CSVWithNames", "jsonl": "JSONEachRow"}[FORMAT]
    execute: Callable[[str], object] = chdb.query
    return lambda: execute(f"insert into function file('{OUTPUT}', {name}) {query}")


def polars(query: str) -> Work:
    import polars as pl

    def fields(path: str, separator: str, **schema: Any) -> pl.LazyFrame:
        return pl.scan_csv(path, separator=separator, schema=schema, has_header=False, quote_char=None)

    def run() -> None:
        frame: pl.LazyFrame = eval(f"({query})", {"pl": pl, "col": pl.col, "fields": fields})
        if FORMAT == "jsonl":
            frame.sink_ndjson(OUTPUT, engine="streaming")
        elif FORMAT == "csv":
            frame.sink_csv(OUTPUT, engine="streaming")
        else:
            frame.sink_csv(
                OUTPUT, separator="\t", include_header=False, quote_style="never", engine="streaming"
            )

    return run


def spark(query: str) -> Work:
    from pyspark.sql import SparkSession

    def run() -> None:
        builder = SparkSession.Builder().master("local[*]")
        for key, value in {
            "driver.memory": f"{MEMORY_MB or 8000}m",
            "driver.host": "127.0.0.1",
            "driver.bindAddress": "127.0.0.1",
            "ui.enabled": "false",
            "sql.shuffle.partitions": "8",
        }.items():
            builder = builder.config(f"spark.{key}", value)
        builder.getOrCreate().sql(query).write.text(OUTPUT)

    return run


@contextmanager
def piped(command: str) -> Iterator[None]:
    os.mkfifo("pipe")
    feeder = subprocess.Popen(f"exec {command} > pipe", shell=True)
    try:
        yield
    finally:
        feeder.kill()
        feeder.wait()
        os.remove("pipe")


if __name__ == "__main__":
    engine = {"duckdb": duckdb, "clickhouse": clickhouse, "polars": polars, "spark": spark}[sys.argv[1]]
    feed = os.environ.get("FEED")
    work = engine(Template(sys.argv[2]).substitute(os.environ, **({"INPUT": "pipe"} if feed else {})))
    start = time.perf_counter()
    with piped(feed) if feed else nullcontext():
        work()
    print(time.perf_counter() - start)
