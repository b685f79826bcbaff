"""One shape of the accounts workload: its topic is generated once, and reused while Kafka and the registry hold it."""

import json
import subprocess
import sys
import urllib.error
import urllib.request
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from confluent_kafka import Consumer, TopicPartition
from confluent_kafka.admin import AdminClient

BROKERS = "127.0.0.1:9092"
REGISTRY = "http://127.0.0.1:8081/apis/ccompat/v6"


@dataclass(frozen=True)
class Shape:
    encoding: str
    rows: int
    changes: int
    partitions: int
    seed: int

    @property
    def topic(self) -> str:
        return f"accounts-{self.encoding}-{self.rows}-{self.changes}-{self.partitions}-{self.seed}"


@dataclass(frozen=True)
class Workload:
    """A generated topic, and what a correct run makes of it."""

    shape: Shape
    expected: Path
    changes: int
    records: int
    live_rows: int
    balance: str


def prepare(shape: Shape, home: Path) -> Workload:
    expected, manifest = (home / f"{shape.topic}.{suffix}" for suffix in ("parquet", "json"))
    if not (expected.exists() and manifest.exists() and json.loads(manifest.read_text())["held"] == held(shape)):
        manifest.unlink(missing_ok=True)
        totals = generate(shape, expected)
        manifest.write_text(json.dumps({"totals": totals, "held": held(shape)}))
    return Workload(shape, expected, **json.loads(manifest.read_text())["totals"])


def generate(shape: Shape, expected: Path) -> Any:
    print(f"Generating {shape.topic}; the full size takes a few minutes", file=sys.stderr)
    admin = AdminClient({"bootstrap.servers": BROKERS})
    if shape.topic in admin.list_topics(timeout=30).topics:
        admin.delete_topics([shape.topic], operation_timeout=30)[shape.topic].result()
    options = [
        f"--{name}={value}" for name, value in {**asdict(shape), "brokers": BROKERS, "registry": REGISTRY}.items()
    ]
    generator = Path(__file__).with_name("accounts.py")
    return json.loads(subprocess.check_output([sys.executable, generator, shape.topic, expected, *options]))


def held(shape: Shape) -> dict[str, Any]:
    """What the services hold now. The registry forgets on a restart, and may then give out other ids."""
    return {"offsets": offsets(shape.topic), "schemas": [schema_id(f"{shape.topic}-{p}") for p in ("key", "value")]}


def offsets(topic: str) -> list[list[int]]:
    with Consumer({"bootstrap.servers": BROKERS, "group.id": "bench"}) as consumer:
        found = consumer.list_topics(timeout=30).topics.get(topic)
        partitions = sorted(found.partitions) if found else []
        return [list(consumer.get_watermark_offsets(TopicPartition(topic, p), timeout=30)) for p in partitions]


def schema_id(subject: str) -> int | None:
    try:
        with urllib.request.urlopen(f"{REGISTRY}/subjects/{subject}/versions/latest") as reply:
            return int(json.load(reply)["id"])
    except urllib.error.HTTPError as error:
        if error.code != 404:
            raise
        return None
