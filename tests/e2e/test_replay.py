"""Replays and rebuilds change only what today's config changes."""

import time
from datetime import UTC, datetime

import pytest

from harness.events import PARTITIONS, TOTALS

TABLES = ("bronze/items", "silver/items", "gold/totals", "ops/rejects")
STRICT = [{"name": "not_odd", "check": "memo NOT LIKE 'odd%'", "on_failure": "reject"}]


def write_odd(feed, keys: range) -> list:
    feed.write(keys, "odd")
    return feed.sent[-len(keys) :]


@pytest.fixture
def rejected(box, feed):
    """Loads a past with updates, deletes and rejects, and gives the rejects' places."""
    box.table("items", expect=STRICT)
    box.config["gold"] = TOTALS
    box.config["batch"]["max_records"] = 25
    feed.write(range(30), "old")
    # Of these, 54 to 56 are deleted later, 57 to 59 are updated, and the rest are their key's last word.
    odd = write_odd(feed, range(54, 66))
    feed.delete(range(45, 57))
    feed.write(range(15, 48), "new")
    feed.write(range(57, 60), "new")
    box.catch_up()
    assert sorted(box.lake.rejects()) == sorted(odd)
    return odd


def test_a_reset_to_earliest_changes_no_row(kafka, box, feed, rejected):
    before, journal = box.lake.contents(*TABLES), box.lake.version("ops/journal_core")
    kafka.reset(box.name, feed.topic, "earliest")
    box.catch_up()

    assert box.lake.version("ops/journal_core") > journal, "the reset went unnoticed"
    assert box.lake.contents(*TABLES) == before
    assert kafka.committed(box.name, feed.topic) == kafka.end_offsets(feed.topic)
    box.run("audit", "--deep")


def test_a_reset_under_a_looser_check_brings_each_rejected_row_in_once(kafka, box, feed, rejected):
    box.table("items")
    kafka.reset(box.name, feed.topic, "earliest")
    box.catch_up()

    assert box.lake.places("bronze/items") == sorted(feed.sent)
    assert box.lake.places("ops/rejects") == []
    assert box.lake.rows("silver/items") == feed.rows
    assert box.lake.rows("gold/totals", "items") == feed.totals
    box.run("audit", "--deep")


@pytest.mark.parametrize("option", ["--from-offset", "--from-time"])
def test_a_partial_replay_beside_a_worker_never_shows_the_past(kafka, box, feed, option):
    box.table("items", expect=STRICT)
    too_early = write_odd(feed, range(PARTITIONS))
    time.sleep(0.05)
    start = {"--from-offset": str(len(feed.sent) // PARTITIONS), "--from-time": f"{datetime.now(UTC):%FT%T.%fZ}"}
    feed.write(range(60), "old")
    write_odd(feed, range(20, 40))
    feed.delete(range(30, 50))
    feed.write(range(30), "new")
    box.catch_up()
    first = box.lake.version("silver/items")

    # Under the looser check, the rejects that come in show how far the replay has got.
    box.table("items")
    box.config["batch"]["max_records"] = 10
    worker = box.start("run")
    worker.until("the worker to join its group", lambda: kafka.has_assignment(box.name))
    assert feed.topic in box.run("replay", "--table", "items", option, start[option]).stdout
    worker.until("the replay", lambda: box.lake.places("ops/rejects") == sorted(too_early))
    settled = feed.rows
    feed.write(range(100, 106), "later")
    worker.until("the changes after the replay", lambda: box.lake.holds("silver/items", feed.rows))
    worker.stop()

    for version in range(first, box.lake.version("silver/items") + 1):
        assert [row for row in box.lake.rows("silver/items", version=version) if row["id"] < 100] == settled, version
    assert box.lake.places("bronze/items") == sorted(set(feed.sent) - set(too_early))
    box.run("audit")


def test_a_replay_waits_for_the_next_run_and_a_dry_run_asks_for_none(box, feed, rejected):
    def files():
        return {path: path.read_bytes() for path in box.lake.root.rglob("*") if path.is_file()}

    box.table("items")
    before = files()
    assert feed.topic in box.run("replay", "--from-offset", "0", "--dry-run").stdout
    assert files() == before
    box.catch_up()
    assert box.lake.places("ops/rejects") == sorted(rejected)

    box.run("replay", "--from-offset", "0")
    box.catch_up()
    assert box.lake.places("ops/rejects") == []
    assert box.lake.rows("silver/items") == feed.rows


@pytest.mark.parametrize("table", ["silver/items", "gold/totals"])
def test_a_rebuild_restores_a_table_that_lost_its_files(box, feed, rejected, table):
    before = box.lake.contents(*TABLES)
    for path in box.lake.data_files(table):
        path.unlink()
    box.run("rebuild", table.replace("/", "."))
    assert box.lake.contents(*TABLES) == before

    feed.write(range(50, 70), "later")
    box.catch_up()
    assert box.lake.rows("silver/items") == feed.rows
    assert box.lake.rows("gold/totals", "items") == feed.totals


@pytest.mark.parametrize(("table", "predicate"), [("silver/items", "id < 10"), ("gold/totals", "items > 0")])
def test_a_foreign_delete_is_repaired_by_the_next_run(box, feed, table, predicate):
    box.config["gold"] = TOTALS
    box.catch_up()
    assert box.lake.delta(table).delete(predicate)["num_deleted_rows"] > 0

    box.catch_up()
    assert box.lake.rows("silver/items") == feed.rows
    assert box.lake.rows("gold/totals", "items") == feed.totals


def test_group_offsets_carry_the_mark_that_tells_them_from_a_reset(kafka, box, feed):
    box.catch_up()
    assert [where.metadata for where in kafka.group_offsets(box.name, feed.topic)] == ["sluicebox"] * PARTITIONS
