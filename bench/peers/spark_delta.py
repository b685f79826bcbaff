"""A local Spark session with Delta. As a program, prints the totals that Spark reads from a lake."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pyspark import SparkContext
from pyspark.sql import SparkSession
from pyspark.sql import functions as f


@contextmanager
def session(deletion_vectors: str = "true") -> Iterator[SparkSession]:
    spark = SparkSession.builder.master("local[2]").config(map={
        "spark.driver.memory": "6g", "spark.driver.host": "127.0.0.1", "spark.ui.enabled": "false",
        "spark.driver.extraJavaOptions": "-XX:+UseParallelGC",
        "spark.ui.showConsoleProgress": "false", "spark.sql.session.timeZone": "UTC",
        "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
        "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
        "spark.sql.shuffle.partitions": "2", "spark.databricks.delta.snapshotPartitions": "1",
        "spark.databricks.delta.merge.materializeSource": "none",
        "spark.databricks.delta.properties.defaults.enableDeletionVectors": deletion_vectors,
    }).getOrCreate()  # fmt: skip
    spark.sparkContext.setLogLevel("ERROR")
    jvm = SparkContext._gateway.proc
    try:
        yield spark
    finally:
        spark.stop()
        # The JVM's peak memory counts as this process's only once it has been waited for.
        jvm.stdin.close()
        jvm.wait()


def totals(spark: SparkSession, lake: Path) -> dict[str, int | str]:
    bronze, silver = (spark.read.format("delta").load(str(lake / layer / "accounts")) for layer in ("bronze", "silver"))
    rows, balance = silver.agg(f.count("*"), f.sum("balance")).collect()[0]
    # Spark answers a bare count from the log's statistics; the filter makes it read every column.
    read = bronze.where(f.hash(*bronze.columns).cast("string") != "")
    return {"bronze_rows": read.count(), "live_rows": rows, "balance": str(balance)}


if __name__ == "__main__":
    with session() as reader:
        print(json.dumps(totals(reader, Path(sys.argv[1]).resolve())))
