"""Transactions, outages, signals, and the commands that check a deployment."""

import time

from confluent_kafka import Producer

from harness import servers, setting, wait_for
from harness.aws import kms_alias
from harness.events import PARTITIONS
from harness.kafka import places
from harness.sluicebox import BAD_CONFIG, FAILED, OK


def test_aborted_transactions_never_appear_and_the_group_shows_no_lag(kafka, box, feed):
    producer = Producer({**kafka.client, "transactional.id": box.name})
    producer.init_transactions(60)
    # Each partition ends in aborted records and a marker, past the last record that a consumer is given.
    for first, commit in [(100, False), (200, True), (300, False)]:
        producer.begin_transaction()
        for key in range(first, first + 9):
            encoded_key, value = feed.message(key, "in a transaction", 1)
            producer.produce(feed.topic, value, encoded_key, partition=key % PARTITIONS)
        assert producer.flush(30) == 0
        (producer.commit_transaction if commit else producer.abort_transaction)(30)
    wait_for("the last markers", lambda: sum(kafka.end_offsets(feed.topic).values()) == 60 + 3 * (9 + PARTITIONS))

    box.catch_up()

    assert [row["id"] for row in box.lake.rows("silver/items")] == [*range(60), *range(200, 209)]
    assert box.lake.places("bronze/items") == places(kafka.read(feed.topic))
    assert kafka.committed(box.name, feed.topic) == kafka.end_offsets(feed.topic)
    box.run("audit")


def assert_waits_for(server, box, feed):
    worker = box.start("run", "--until-caught-up")
    worker.until("a log line about the outage", lambda: "waiting for" in worker.stderr)
    assert box.lake.places("bronze/items") == []
    server.open()
    worker.exits(OK)
    assert box.lake.places("bronze/items") == sorted(feed.sent)
    assert box.lake.places("ops/rejects") == []


def test_a_registry_that_is_down_is_waited_for(box, feed):
    box.run("keys", "init")
    with servers.late(setting("SLUICEBOX_TEST_REGISTRY")) as (registry, url):
        box.source(topics=[feed.topic], registry={"url": url})
        assert_waits_for(registry, box, feed)


def test_a_kms_that_is_down_is_waited_for(box, feed):
    box.config["keys"] = {"kms": kms_alias(box.name)}
    box.table("items", mask={"memo": "encrypt"})
    box.run("keys", "init")
    with servers.late(setting("AWS_ENDPOINT_URL")) as (kms, url):
        box.environment["AWS_ENDPOINT_URL"] = url
        assert_waits_for(kms, box, feed)


def test_a_catch_up_gives_up_on_a_dead_broker_and_names_it(box, feed):
    box.run("keys", "init")
    with servers.dead_address() as address:
        box.config["kafka"]["brokers"] = address
        started = time.monotonic()
        failed = box.run("run", "--until-caught-up", "--timeout", "3s", exits=FAILED)
    assert 3 <= time.monotonic() - started < 30
    assert address in failed.stderr


def test_sigterm_commits_the_open_batch(kafka, box, feed):
    box.config["batch"]["interval"] = "10m"
    box.run("keys", "init")
    worker = box.start("run")
    worker.until("the worker to join its group", lambda: kafka.has_assignment(box.name))
    # Nothing outside shows that a batch is open, so allow ample time to fetch 60 records.
    time.sleep(5)
    worker.popen.terminate()
    worker.exits(OK)

    assert box.lake.places("bronze/items") == sorted(feed.sent)
    assert box.lake.rows("silver/items") == feed.rows
    assert kafka.committed(box.name, feed.topic) == kafka.end_offsets(feed.topic)
    assert not kafka.has_assignment(box.name)


def test_validate_tries_the_services_and_names_a_missing_topic(kafka, box, feed):
    box.config["keys"] = {"kms": kms_alias(box.name)}
    box.run("keys", "init")
    box.run("validate")

    missing = f"{box.name}.public.missing"
    box.source(topics=[feed.topic, missing])
    box.run("validate", "--offline")
    failed = box.start("validate").exits(FAILED, BAD_CONFIG)
    assert missing in failed.stdout + failed.stderr
    assert missing not in kafka.topics()
