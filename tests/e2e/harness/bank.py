"""A small bank in PostgreSQL, and seeded traffic on it."""

import random
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any

from harness import debezium, leaks

SCHEMA = """
    CREATE TABLE customers (id bigint PRIMARY KEY, ssn text NOT NULL, holder_name text NOT NULL, email text,
        segment text NOT NULL, notes text, dossier text);
    CREATE TABLE accounts (id bigint PRIMARY KEY, ssn text NOT NULL, branch_id int NOT NULL, balance numeric(38,10),
        exposure numeric(38,10) NOT NULL, rate float8, active boolean, memo text, opened_on date,
        updated_at timestamp, settled_at timestamptz);
    CREATE TABLE payments (id bigint PRIMARY KEY, card_number text NOT NULL, currency text NOT NULL);
    -- Uncompressed, so that 3 kB goes out of line and Debezium omits it from changes that leave it alone.
    ALTER TABLE customers ALTER notes SET STORAGE EXTERNAL, ALTER dossier SET STORAGE EXTERNAL;
"""
MASKS = {
    "customers": {"ssn": "token", "holder_name": "token", "email": "encrypt", "dossier": "encrypt"},
    "accounts": {"ssn": "token"},
    "payments": {"card_number": "token"},
}
# What bare JSON does not say.
COLUMNS = {
    "accounts": {
        "branch_id": "int", "balance": "decimal(38,10)", "exposure": "decimal(38,10)", "rate": "double",
        "opened_on": "date", "updated_at": "timestamp_ntz(6)", "settled_at": "timestamp",
    },
}  # fmt: skip
EXTREMES = [10**38 - 1, -(10**38 - 1), 0, 1, -1, 2**63, -(2**63) - 1, 2**96, 2**53 + 1]


class Bank:
    def __init__(self, name: str, seed: int) -> None:
        self.name, self.rng = name, random.Random(seed)
        self.secrets = {column: leaks.stem() for masks in MASKS.values() for column in masks}
        self.public = leaks.stem()
        self.live: dict[str, list[int]] = {table: [] for table in MASKS}
        self.freed: dict[str, list[int]] = {table: [] for table in MASKS}
        self.last_id = 0

    def open(self, db: debezium.Database) -> None:
        db.execute(SCHEMA)
        for table, count in {"customers": 100, "accounts": 300, "payments": 20}.items():
            for _ in range(count):
                self.insert(db, table)

    @contextmanager
    def traffic(self) -> Iterator[None]:
        stop = threading.Event()

        def play() -> None:
            with debezium.connect(dbname=self.name) as db:
                while not stop.wait(0.02):
                    with db.transaction():
                        for _ in range(self.rng.randint(1, 4)):
                            self.change(db)

        with ThreadPoolExecutor(1) as pool:
            playing = pool.submit(play)
            try:
                yield
            finally:
                stop.set()
            playing.result()

    def change(self, db) -> None:
        rng = self.rng
        [table] = rng.choices(list(MASKS), [8, 11, 1])
        dice, live = rng.random(), self.live[table]
        # Payments are only inserted, so that a rejected one leaves no older row behind.
        if table == "payments" or dice < 0.2 or not live:
            self.insert(db, table)
            return
        # Favouring a few rows gives chains of changes to one row inside a batch.
        key = rng.choice(live[-5:] if rng.random() < 0.3 else live)
        if dice < 0.75:
            values = rng.sample(list(self.row(table).items()), 2)
            assignments = ", ".join(f"{column} = %s" for column, _ in values)
            db.execute(f"UPDATE {table} SET {assignments} WHERE id = %s", [*(value for _, value in values), key])
            return
        if dice < 0.88:
            db.execute(f"UPDATE {table} SET id = %s WHERE id = %s", [self.take_id(table), key])
        else:
            db.execute(f"DELETE FROM {table} WHERE id = %s", [key])
        live.remove(key)
        self.freed[table].append(key)

    def insert(self, db, table: str) -> None:
        row = {"id": self.take_id(table), **self.row(table)}
        db.execute(f"INSERT INTO {table} ({', '.join(row)}) VALUES ({', '.join(['%s'] * len(row))})", [*row.values()])

    def take_id(self, table: str) -> int:
        self.last_id += 1
        reuse = self.freed[table] and self.rng.random() < 0.3
        self.live[table].append(self.freed[table].pop() if reuse else self.last_id)
        return self.live[table][-1]

    def row(self, table: str) -> dict[str, Any]:
        rng = self.rng

        def secret(column: str, among: int = 10**9) -> str:
            return f"{self.secrets[column]}-{rng.randrange(among)}"

        def or_null(value: Any) -> Any:
            return None if rng.random() < 0.15 else value

        if table == "payments":
            return {"card_number": secret("card_number"), "currency": rng.choice(["USD", "EUR", "USD", "XXX"])}
        if table == "customers":
            return {
                "ssn": secret("ssn", among=150),
                "holder_name": f"Zoë {secret('holder_name')}",
                "email": or_null(f"{secret('email')}@example.com"),
                "segment": rng.choice(["retail", "private", "corporate", "staff"]),
                "notes": or_null(rng.randbytes(1500).hex()),
                "dossier": or_null(secret("dossier") + rng.randbytes(1500).hex()),
            }
        moment = datetime(1970, 1, 1) + timedelta(microseconds=rng.randrange(-(10**15), 4 * 10**15))
        units = rng.choice(EXTREMES) if rng.random() < 0.3 else rng.randrange(-(10**38) + 1, 10**38)
        return {
            "ssn": secret("ssn", among=150),
            "branch_id": rng.randrange(10),
            "balance": or_null(Decimal(f"{units}e-10")),
            "exposure": Decimal(f"{rng.randrange(-(10**32), 10**33)}e-10"),
            "rate": or_null(rng.random()),
            "active": or_null(rng.random() < 0.5),
            "memo": or_null(rng.choice(["", f'{self.public} "é€😀"\\\n{rng.random()}'])),
            "opened_on": or_null(date(1950, 1, 1) + timedelta(rng.randrange(40_000))),
            "updated_at": or_null(moment),
            "settled_at": or_null(moment.replace(tzinfo=UTC)),
        }
