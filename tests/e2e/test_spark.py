"""Spark reads every layer, and compacts bronze and silver between two runs."""

from harness import spark
from harness.debezium import AVRO
from harness.kafka import places

COLUMNS = "id, kind, balance, due_on, paid_at"
GOLD = "SELECT kind, sum(balance) AS total, min(paid_at) AS earliest, max(paid_at) AS latest FROM {} GROUP BY kind"
# Spark writes timestamps as INT96, which overflows outside 1677 to 2262 in readers that take it for nanoseconds.
MOMENTS = [
    "0001-01-02 00:00:00",
    "1500-06-15 12:00:00.000001",
    "2024-02-29 01:02:03.456789",
    "9999-12-31 23:59:59.999999",
]


def test_spark_reads_the_lake_and_optimizes_it_between_runs(kafka, box, db):
    def load(changes: str) -> None:
        db.execute(changes)
        db.flush()
        box.catch_up()

    def delta(table: str) -> str:
        return f"delta.`{box.lake.url(table)}`"

    def assert_spark_reads_the_database(silvers: list[str], then: list[str]) -> None:
        bronze, gold, *others = spark.sql(
            box.folder,
            f"SELECT * FROM {delta('bronze/loans')}",
            f"SELECT kind, total, earliest, latest FROM {delta('gold/kinds')} ORDER BY kind",
            *(f"SELECT {COLUMNS} FROM {silver} ORDER BY id" for silver in silvers),
            *then,
        )
        assert sorted((r["_topic"], r["_partition"], r["_offset"]) for r in bronze) == places(kafka.read(topic))
        assert gold == db.rows(GOLD.format("loans") + " ORDER BY kind")
        assert others[: len(silvers)] == [db.rows("SELECT * FROM loans ORDER BY id")] * len(silvers)

    db.execute(
        "CREATE TABLE loans (id int PRIMARY KEY, kind int, balance numeric(18,2), due_on date, paid_at timestamptz)"
    )
    db.execute(
        """INSERT INTO loans SELECT id, id %% 5, id * 1.01, moment::date, moment
           FROM generate_series(1, 400) id, LATERAL (SELECT (%s::timestamptz[])[id %% 4 + 1] AS moment) chosen""",
        [MOMENTS],
    )
    db.stream(AVRO, partitions=2)
    box.source(topics=[topic := db.topic("loans")])
    box.table("loans")
    box.config["gold"] = {"kinds": {"sql": GOLD.format("silver.loans")}}
    load("DELETE FROM loans WHERE id = 400")
    load("UPDATE loans SET balance = -balance WHERE id % 17 = 0; DELETE FROM loans WHERE id % 31 = 0")

    compacted, silver = ("bronze/loans", "silver/loans"), delta("silver/loans")
    assert_spark_reads_the_database([silver], then=[f"OPTIMIZE {delta(table)}" for table in compacted])
    for table in compacted:
        assert next(iter(box.lake.delta(table).history(1)))["operation"] == "OPTIMIZE", table

    load("""UPDATE loans SET balance = balance + 0.01 WHERE id % 3 = 0; DELETE FROM loans WHERE id % 7 = 0;
            INSERT INTO loans VALUES (31, 9, 1, '1600-01-01', '2300-01-01')""")
    box.run("audit", "--deep")
    # The rebuild reads the bronze that Spark wrote.
    followed = box.lake.version("silver/loans")
    box.run("rebuild", "silver.loans")
    assert_spark_reads_the_database([f"{silver} VERSION AS OF {followed}", silver], then=[])
