"""Times one job on the Spark cluster at $MYMR_TEST_SPARK, with mymr or with Spark's DataFrame engine.

Usage: on_spark.py USER_APP|spark wordcount|sort INPUT
Prints the seconds of the job, the seconds with start-up, and the output's SHA-256.
"""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MASTER = os.environ["MYMR_TEST_SPARK"]
EXECUTOR_MEMORY = "3g"
PLUGINS = {"wordcount": ["wordcount"], "sort": ["examples", "--logic", "sort"]}
QUERIES = {
    "wordcount": """
        select concat_ws('\\t', w, count(*))
        from (select explode(split(replace(value, '\\t', ' '), ' ')) w from text.`{}`)
        where w <> '' group by w order by w""",
    "sort": "select value from text.`{}` order by value",
}


def run_mymr(user_app: str, job: str, source: Path, output: Path) -> float:
    """Start-up ends once a trivial task has run, which is where the plan phase ends."""
    command = [
        user_app,
        "--json",
        "--spark",
        MASTER,
        "--spark-options",
        f"--executor-memory {EXECUTOR_MEMORY}",
    ]
    command += [
        "run",
        "--plugin",
        *PLUGINS[job],
        "--input",
        str(source),
        "--output",
        str(output / "part-0"),
    ]
    details = json.loads(
        subprocess.run(
            command, cwd=output.parent, stdout=subprocess.PIPE, check=True
        ).stdout
    )
    return float(
        sum(
            seconds for phase, seconds in details["report"]["phases"] if phase != "Plan"
        )
    )


def run_spark(job: str, source: Path, output: Path) -> float:
    """Start-up ends once a trivial query has run."""
    from pyspark.sql import SparkSession

    builder = (
        SparkSession.Builder()
        .master(MASTER)
        .config("spark.executor.memory", EXECUTOR_MEMORY)
    )
    session = builder.config("spark.sql.shuffle.partitions", "8").getOrCreate()
    session.range(0, 2, 1, 2).count()
    start = time.monotonic()
    session.sql(QUERIES[job].format(source)).write.text(str(output))
    seconds = time.monotonic() - start
    session.stop()
    return seconds


def main(engine: str, job: str, source: Path) -> None:
    with tempfile.TemporaryDirectory(dir=source.parent) as folder:
        output = Path(folder) / "out"
        start = time.monotonic()
        seconds = (
            run_spark(job, source, output)
            if engine == "spark"
            else run_mymr(engine, job, source, output)
        )
        total = time.monotonic() - start
        digest = hashlib.sha256()
        for part in sorted(output.glob("part-*")):
            digest.update(part.read_bytes())
    print(f"{seconds:.2f} {total:.2f} {digest.hexdigest()}")


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], Path(sys.argv[3]).absolute())
