"""TRUNCATE and ADD COLUMN in mid-stream, from real Debezium, on discovered tables."""

import pytest

from harness.debezium import AVRO, JSON_WITH_SCHEMA
from harness.kafka import places


@pytest.mark.parametrize("encoding", [AVRO, JSON_WITH_SCHEMA])
def test_silver_follows_truncates_and_new_columns(kafka, box, db, encoding):
    def assert_in_step():
        db.flush()
        box.catch_up()
        for table in ("emptied", "widened"):
            assert box.lake.rows(f"silver/public_{table}") == db.rows(f"SELECT * FROM {table} ORDER BY id")
            assert box.lake.places(f"bronze/public_{table}") == places(kafka.read(db.topic(table)))

    db.execute("""
        CREATE TABLE emptied AS SELECT id, 'snapshot' AS memo FROM generate_series(1, 100) id;
        CREATE TABLE widened AS TABLE emptied;
        ALTER TABLE emptied ADD PRIMARY KEY (id);
        ALTER TABLE widened ADD PRIMARY KEY (id)""")
    db.stream(encoding, partitions=4)
    box.source(encoding, pattern=rf"^{box.name}\.public\..*")
    assert_in_step()

    # One transaction, so the changes on either side of the truncate can share its millisecond.
    db.execute("""
        INSERT INTO emptied SELECT id, 'before' FROM generate_series(101, 200) id;
        TRUNCATE emptied;
        INSERT INTO emptied SELECT id, 'after' FROM generate_series(1, 250, 3) id;
        UPDATE widened SET memo = 'before' WHERE id % 2 = 0""")
    db.execute("""
        ALTER TABLE widened ADD fee numeric(8,2), ADD due date;
        UPDATE widened SET fee = id / 100.0, due = date '2024-02-28' + id WHERE id % 3 = 0;
        INSERT INTO widened VALUES (101, 'after', -0.01, NULL)""")
    assert_in_step()

    db.execute("TRUNCATE emptied")
    assert_in_step()
    assert "t" in box.lake.read("bronze/public_emptied")["_op"]
    assert box.lake.places("ops/rejects") == []
    box.run("audit")
