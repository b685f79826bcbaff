"""A PostgreSQL database of a test's own, and the real Debezium connector that streams it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psycopg
import requests
from psycopg.conninfo import conninfo_to_dict
from psycopg.rows import dict_row

from harness import setting, wait_for

AVRO, JSON_WITH_SCHEMA, BARE_JSON = "avro", "json-with-schema", "bare-json"


def connect(**overrides: str) -> psycopg.Connection:
    url = setting("SLUICEBOX_TEST_POSTGRES")
    return psycopg.connect(url, autocommit=True, row_factory=dict_row, options="-c timezone=UTC", **overrides)


def converters(encoding: str) -> dict[str, str]:
    if encoding == AVRO:
        options = {
            "": "io.apicurio.registry.utils.converter.AvroConverter",
            ".apicurio.registry.url": setting("SLUICEBOX_TEST_CONNECT_REGISTRY"),
            ".apicurio.registry.auto-register": "true",
            ".apicurio.registry.headers.enabled": "false",
            ".apicurio.registry.as-confluent": "true",
            ".apicurio.registry.use-id": "contentId",
        }
    else:
        options = {
            "": "org.apache.kafka.connect.json.JsonConverter",
            ".schemas.enable": str(encoding == JSON_WITH_SCHEMA).lower(),
            ".replace.null.with.default": "false",
        }
    return {f"{part}.converter{name}": value for part in ("key", "value") for name, value in options.items()}


class Database:
    """The database, its connector, its slot and its topics' prefix all share one name."""

    def __init__(self, name: str, connection: psycopg.Connection) -> None:
        self.name = name
        self.execute = connection.execute
        self.connector = f"{setting('SLUICEBOX_TEST_CONNECT')}/connectors/{name}"

    def rows(self, sql: str, *parameters: Any) -> list[dict[str, Any]]:
        return self.execute(sql, parameters or None).fetchall()

    def topic(self, table: str) -> str:
        return f"{self.name}.public.{table}"

    def stream(self, encoding: str, partitions: int) -> None:
        """Starts the connector, and returns once it has read the snapshot."""
        server = conninfo_to_dict(setting("SLUICEBOX_TEST_CONNECT_POSTGRES"))
        config = {
            "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
            "plugin.name": "pgoutput",
            "slot.name": self.name,
            "topic.prefix": self.name,
            "database.dbname": self.name,
            "database.hostname": server["host"],
            **{f"database.{part}": server[part] for part in ("port", "user", "password")},
            "schema.name.adjustment.mode": "avro",
            "field.name.adjustment.mode": "avro" if encoding == AVRO else "none",
            "skipped.operations": "none",
            "include.unknown.datatypes": "true",
            "poll.interval.ms": "50",
            "topic.creation.default.partitions": str(partitions),
            "topic.creation.default.replication.factor": "1",
            **converters(encoding),
        }
        reply = requests.put(f"{self.connector}/config", json=config, timeout=90)
        assert reply.ok, reply.text
        streaming = """SELECT 1 FROM pg_replication_slots JOIN pg_stat_replication ON pid = active_pid
                       WHERE slot_name = %s AND state = 'streaming'"""
        wait_for("Debezium to stream", lambda: self.healthy() and self.rows(streaming, self.name))

    def flush(self) -> None:
        """Returns once Kafka holds every change so far: Connect stores an offset only after all before it are sent."""
        [mark] = self.rows("SELECT pg_logical_emit_message(true, 'mark', '') - '0/0' AS lsn")

        def passed() -> bool:
            stored = requests.get(f"{self.connector}/offsets", timeout=30).json()["offsets"]
            return any(entry["offset"]["lsn"] >= mark["lsn"] for entry in stored)

        wait_for("Debezium to catch up", lambda: self.healthy() and passed())

    def healthy(self) -> bool:
        tasks = requests.get(f"{self.connector}/status", timeout=30).json().get("tasks", [])
        for task in tasks:
            assert task["state"] != "FAILED", task["trace"]
        return bool(tasks)


@contextmanager
def database(name: str) -> Iterator[Database]:
    with connect() as server:
        server.execute(f"CREATE DATABASE {name}")
        with connect(dbname=name) as connection:
            created = Database(name, connection)
            try:
                yield created
            finally:
                requests.delete(created.connector, timeout=90)
                busy = "SELECT 1 FROM pg_replication_slots WHERE slot_name = %s AND active"
                wait_for("Debezium to leave its slot", lambda: not created.rows(busy, name))
                # The idle slot goes with its database.
                server.execute(f"DROP DATABASE {name} WITH (FORCE)")
