"""Kafka as an ordinary client sees it."""

import time
from collections.abc import Iterable

from confluent_kafka import Consumer, KafkaError, Message, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic, OffsetSpec

from harness import setting, wait_for

Place = tuple[str, int, int]


def places(messages: Iterable[Message]) -> list[Place]:
    return sorted((message.topic(), message.partition(), message.offset()) for message in messages)


class Kafka:
    def __init__(self) -> None:
        self.brokers = setting("SLUICEBOX_TEST_BROKERS")
        self.client = {"bootstrap.servers": self.brokers}
        self.admin = AdminClient(self.client)
        self.producer = Producer({**self.client, "linger.ms": 0, "max.in.flight": 1})

    def topics(self) -> dict:
        return self.admin.list_topics(timeout=30).topics

    def create(self, topic: str, partitions: int) -> None:
        self.admin.create_topics([NewTopic(topic, partitions, 1)])[topic].result()
        wait_for(f"topic {topic}", lambda: topic in self.topics())

    def delete(self, *topics: str) -> None:
        for topic in topics:
            self.admin.delete_topics([topic])[topic].result()
        wait_for("topics to go", lambda: not set(topics) & set(self.topics()))

    def send(self, topic: str, key: bytes | None, value: bytes | None, **options) -> Place:
        outcomes = []
        self.producer.produce(topic, value, key, on_delivery=lambda *outcome: outcomes.append(outcome), **options)
        assert self.producer.flush(30) == 0
        [(error, message)] = outcomes
        assert error is None
        return places([message])[0]

    def partitions(self, topic: str) -> list[int]:
        return sorted(self.topics()[topic].partitions)

    def end_offsets(self, topic: str) -> dict[int, int]:
        ends = self.admin.list_offsets({TopicPartition(topic, p): OffsetSpec.latest() for p in self.partitions(topic)})
        return {where.partition: end.result().offset for where, end in ends.items()}

    def committed(self, group: str, topic: str) -> dict[int, int]:
        with Consumer({**self.client, "group.id": group, "enable.auto.commit": False}) as consumer:
            found = consumer.committed([TopicPartition(topic, p) for p in self.partitions(topic)], timeout=30)
        return {where.partition: where.offset for where in found}

    def has_assignment(self, group: str) -> bool:
        description = self.admin.describe_consumer_groups([group])[group]
        if description.exception():
            return False
        return any(member.assignment.topic_partitions for member in description.result().members)

    def read(self, *topics: str) -> list[Message]:
        """Every committed record that the topics hold now."""
        starts = [TopicPartition(topic, p, 0) for topic in topics for p in self.partitions(topic)]
        unfinished, messages = {(start.topic, start.partition) for start in starts}, []
        with Consumer({
            **self.client, "group.id": "e2e-reader", "enable.auto.commit": False, "enable.partition.eof": True,
            "isolation.level": "read_committed", "auto.offset.reset": "earliest", "fetch.wait.max.ms": 20,
        }) as consumer:  # fmt: skip
            consumer.assign(starts)
            deadline = time.monotonic() + 60
            while unfinished:
                assert time.monotonic() < deadline, f"could not read {unfinished} to the end"
                if (message := consumer.poll(0.2)) is None:
                    continue
                if error := message.error():
                    assert error.code() == KafkaError._PARTITION_EOF, error
                    unfinished.discard((message.topic(), message.partition()))
                else:
                    messages.append(message)
        return messages

    def dead_letters(self, topic: str) -> dict[Place, str]:
        """The reason for each dead record. Delivery is at least once, so repeats collapse."""
        headers = [{name: value.decode() for name, value in message.headers()} for message in self.read(topic)]
        return {(h["topic"], int(h["partition"]), int(h["offset"])): h["reason"] for h in headers}
