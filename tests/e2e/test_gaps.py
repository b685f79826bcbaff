"""Each kind of gap stops its topic alone, until it is accepted on the record."""

import pytest

from harness.events import PARTITIONS, Feed
from harness.kafka import Kafka
from harness.sluicebox import HELD

REASON = "ticket 4711: the source was reloaded"


def write_lost(feed, keys: range) -> None:
    """Records that will never be read, so the feed forgets them."""
    feed.write(keys, "lost")
    del feed.sent[-len(keys) :]
    for key in keys:
        del feed.live[key]


def expired_offsets(kafka, box, feed):
    write_lost(feed, range(60, 75, PARTITIONS))
    kafka.expire(feed.topic, 0, before=25)


def forward_reset(kafka, box, feed):
    write_lost(feed, range(60, 75))
    kafka.reset(box.name, feed.topic, "latest")


def recreated_topic(kafka, box, feed):
    kafka.delete(feed.topic)
    kafka.create(feed.topic, PARTITIONS)
    # The old producer would go on with the old topic's sequence numbers.
    feed.kafka = Kafka()


@pytest.mark.parametrize("make_gap", [expired_offsets, forward_reset, recreated_topic])
def test_a_gap_stops_its_topic_until_it_is_accepted(kafka, box, feed, make_gap):
    other = Feed(kafka, box.name, "others")
    other.write(range(10))
    box.source(topics=[feed.topic, other.topic])
    box.table("others")
    box.catch_up()
    loaded = sorted(feed.sent)

    make_gap(kafka, box, feed)
    # A re-created topic grows past the old one, so its offsets alone do not give it away.
    feed.write(range(100, 190))
    feed.write(range(10), "after the gap")
    other.write(range(10, 20))
    stopped = box.catch_up(exits=HELD)
    assert feed.topic in stopped.stderr
    assert "sluicebox gap accept" in stopped.stderr
    assert box.lake.rows("silver/others") == other.rows
    box.run("audit")

    worker = box.start("run")
    other.write(range(20, 30))
    worker.until("the other topic to flow", lambda: box.lake.holds("silver/others", other.rows))
    assert box.lake.places("bronze/items") == loaded

    box.run("gap", "accept", "--topic", feed.topic, "--reason", REASON)
    worker.until("the topic to flow again", lambda: box.lake.holds("silver/items", feed.rows))
    worker.stop()
    box.catch_up()

    assert box.lake.places("bronze/items") == sorted(feed.sent)
    second_life = box.lake.read("bronze/items").filter(_topic_life=1).height
    assert second_life == (100 if make_gap is recreated_topic else 0)
    assert any(REASON in note for note in box.lake.read("ops/journal_core")["note"].drop_nulls())
    box.run("audit")
