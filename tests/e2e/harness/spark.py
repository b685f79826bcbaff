"""Runs SQL in Spark with Delta, which has a Python environment of its own."""

import os
import pickle
import subprocess
from pathlib import Path
from typing import Any

from harness import setting

BENCH = Path(__file__).parents[3] / "bench"
# Arrow carries every year from 1 to 9999, but not the metrics that OPTIMIZE returns.
JOB = """
import pickle, sys
from spark_delta import session
with session("false") as spark, open("results", "wb") as results:
    frames = (spark.sql(statement).drop("metrics") for statement in sys.argv[1:])
    pickle.dump([frame.toArrow().to_pylist() for frame in frames], results)
"""


def sql(folder: Path, *statements: str) -> list[list[dict[str, Any]]]:
    """The rows of each statement. Spark is slow to start, so give it many at once."""
    python = setting("SLUICEBOX_TEST_SPARK_PYTHON")
    variables = {"PYTHONPATH": f"{BENCH}:{BENCH / 'peers'}", "PYSPARK_PYTHON": python, "SPARK_LOCAL_IP": "127.0.0.1"}
    subprocess.run([python, "-c", JOB, *statements], cwd=folder, env=os.environ | variables, check=True, timeout=600)
    return pickle.loads((folder / "results").read_bytes())
