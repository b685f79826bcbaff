"""A bad record is rejected alone; a bad config stops the topic and rejects nothing."""

import pytest

from harness import leaks, servers
from harness.events import PARTITIONS, Feed
from harness.sluicebox import HELD


def test_each_bad_record_is_rejected_alone_and_dead_lettered(kafka, box, feed):
    key, good = feed.message(1000, "victim", 100)
    damaged = {
        "truncated in the row": good[: good.index(b"victim") + 3],
        "truncated at the end": good[:-1],
        "framing only": good[:5],
        "empty": b"",
        "unknown schema id": b"\0\x7f\xff\xff\xf0" + good[5:],
        "invalid UTF-8": good.replace(b"victim", b"vic\xff\xfem"),
        "decimal beyond its precision": feed.message(1000, "victim", 10**10)[1],
        "decimal beyond 128 bits": feed.message(1000, "victim", 2**128 + 1)[1],
    }
    bad = {}
    for number, (damage, value) in enumerate(damaged.items()):
        bad[damage] = kafka.send(feed.topic, key, value, partition=1000 % PARTITIONS)
        feed.write(range(number * 10, number * 10 + 6), f"after {damage}")
    assert box.dead_letter_topic not in kafka.topics()

    box.catch_up()

    rejects = box.lake.rejects()
    assert [damage for damage, place in bad.items() if place not in rejects] == []
    assert len(rejects) == len(bad)
    assert all("balance" in rejects[place] for damage, place in bad.items() if "decimal" in damage)
    assert box.lake.places("bronze/items") == sorted(feed.sent)
    assert box.lake.rows("silver/items") == feed.rows
    assert all(rejects.values())
    assert kafka.dead_letters(box.dead_letter_topic) == rejects
    box.run("audit")


@pytest.mark.parametrize("mistake", ["encoding", "registry"])
def test_a_config_that_fits_no_record_stops_the_topic_until_it_is_mended(box, feed, mistake):
    with servers.empty_registry() as url:
        box.source(
            topics=[feed.topic], **({"encoding": "json"} if mistake == "encoding" else {"registry": {"url": url}})
        )
        stopped = box.catch_up(exits=HELD)
    assert feed.topic in stopped.stderr
    assert box.lake.places("ops/rejects") == []

    box.source(topics=[feed.topic])
    box.catch_up()
    assert box.lake.places("bronze/items") == sorted(feed.sent)
    assert box.lake.rows("silver/items") == feed.rows


def test_an_unmasked_personal_column_holds_its_table_until_it_is_masked(kafka, box, feed):
    people, secret = Feed(kafka, box.name, "people", text_column="ssn"), leaks.stem()
    people.write(range(30), secret)
    box.source(topics=[feed.topic, people.topic])

    assert "ssn: token" in box.catch_up(exits=HELD).stderr
    assert sorted(box.lake.rejects("held")) == sorted(people.sent)
    assert box.lake.places("bronze/public_people") == []
    assert box.lake.rows("silver/items") == feed.rows
    assert leaks.find({"ssn": secret}, leaks.in_files(box.folder)) == set()

    # These must win over the held rows, although they are read before the drain.
    people.write(range(20, 40), secret)
    box.config["tables"]["public_people"] = {"source": "core", "from": "public.people", "mask": {"ssn": "token"}}
    box.catch_up()
    assert box.lake.places("bronze/public_people") == sorted(people.sent)
    balances = [(row["id"], row["balance"]) for row in box.lake.rows("silver/public_people")]
    assert balances == [(row["id"], row["balance"]) for row in people.rows]
    assert box.lake.rejects() == {}
    assert leaks.find({"ssn": secret}, leaks.in_files(box.folder)) == set()
    box.run("audit")
