"""The accounts workload on Spark Structured Streaming: append to bronze, MERGE into silver.

Prints the seconds from the stream's start to its last commit, which leaves out Spark's start-up.
"""

import argparse
import json
import time
from pathlib import Path

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as f
from pyspark.sql.avro.functions import from_avro

from spark_delta import session, totals

MASKED = ("holder_name", "email", "ssn")


def changes(spark: SparkSession, brokers: str, topic: str, batch: int) -> DataFrame:
    schema = Path(__file__).parent.with_name("accounts-value.avsc").read_text()
    return (
        spark.readStream.format("kafka")
        .options(subscribe=topic, startingOffsets="earliest", maxOffsetsPerTrigger=batch)
        .option("kafka.bootstrap.servers", brokers)
        .option("kafka.max.poll.records", 10_000)
        .load()
        .where("value IS NOT NULL")
        .withColumn("event", from_avro(f.expr("substring(value, 6)"), schema))
        .withColumn("row", f.coalesce("event.after", "event.before"))
        .selectExpr("row.*", "event.op _op", "event.source.lsn _lsn", "partition _partition", "offset _offset")
        .withColumns({name: f.sha2(f.concat(f.lit("secret"), name), 256) for name in MASKED})
        .withColumn("opened_on", f.date_from_unix_date("opened_on"))
        .withColumn("updated_at", f.timestamp_micros("updated_at"))
    )


def ingest(spark: SparkSession, stream: DataFrame, lake: Path) -> float:
    bronze, silver = (str(lake / layer / "accounts") for layer in ("bronze", "silver"))
    spark.createDataFrame([], stream.schema).write.format("delta").save(silver)

    def commit(batch: DataFrame, number: int) -> None:
        batch = batch.localCheckpoint()
        batch.write.format("delta").options(txnAppId="bronze", txnVersion=number).mode("append").save(bronze)
        batch.createOrReplaceTempView("batch")
        batch.sparkSession.sql(f"""
            MERGE INTO delta.`{silver}` t
            USING (SELECT * EXCEPT (newest) FROM (
                SELECT *, row_number() OVER (PARTITION BY account_id ORDER BY _offset DESC) newest FROM batch
            ) WHERE newest = 1) s ON t.account_id = s.account_id
            WHEN MATCHED AND s._op = 'd' THEN DELETE
            WHEN MATCHED THEN UPDATE SET *
            WHEN NOT MATCHED AND s._op <> 'd' THEN INSERT *""")

    started = time.monotonic()
    writer = stream.writeStream.foreachBatch(commit).option("checkpointLocation", str(lake / "checkpoint"))
    writer.trigger(availableNow=True).start().awaitTermination()
    return time.monotonic() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("topic")
    parser.add_argument("lake", type=lambda text: Path(text).resolve())
    parser.add_argument("--batch", type=int, default=100_000, help="most records in a batch")
    parser.add_argument("--deletion-vectors", choices=["true", "false"], default="true")
    parser.add_argument("--brokers", default="127.0.0.1:9092")
    args = parser.parse_args()
    with session(args.deletion_vectors) as spark:
        seconds = ingest(spark, changes(spark, args.brokers, args.topic, args.batch), args.lake)
        print(json.dumps({"seconds": round(seconds, 1), **totals(spark, args.lake)}))


if __name__ == "__main__":
    main()
