"""The lake, read by Polars and delta-rs."""

from pathlib import Path
from typing import Any

import polars as pl
from deltalake import DeltaTable

from harness.kafka import Place


class Lake:
    def __init__(self, root: Path | str, options: dict[str, str] | None = None) -> None:
        self.root, self.options = root, options

    def url(self, table: str) -> str:
        return f"{self.root}/{table}"

    def delta(self, table: str) -> DeltaTable:
        return DeltaTable(self.url(table), storage_options=self.options)

    def version(self, table: str) -> int:
        """-1 until the table exists."""
        return self.delta(table).version() if DeltaTable.is_deltatable(self.url(table), self.options) else -1

    def read(self, table: str, version: int | None = None) -> pl.DataFrame:
        return pl.read_delta(self.url(table), version=version, storage_options=self.options)

    def rows(self, table: str, order: str = "id", version: int | None = None) -> list[dict[str, Any]]:
        """Without the audit columns."""
        return self.read(table, version).select(pl.exclude("^_.*$")).sort(order).to_dicts()

    def holds(self, table: str, rows: list[dict[str, Any]], order: str = "id") -> bool:
        """For waiting on a table that may not exist yet."""
        return self.version(table) >= 0 and self.rows(table, order) == rows

    def contents(self, *tables: str) -> dict[str, list[dict[str, Any]]]:
        """Every column of every row."""
        return {table: self.read(table).sort(pl.all()).to_dicts() for table in tables}

    def places(self, table: str) -> list[Place]:
        """Where in Kafka each row came from."""
        if self.version(table) < 0:
            return []
        return sorted(self.read(table).select("_topic", "_partition", "_offset").rows())

    def rejects(self, status: str = "rejected") -> dict[Place, str]:
        """The reason for each record."""
        if self.version("ops/rejects") < 0:
            return {}
        rows = self.read("ops/rejects").filter(_status=status).select("_topic", "_partition", "_offset", "_reason")
        reasons = {row[:3]: row[3] for row in rows.rows()}
        assert len(reasons) == rows.height, "a record is in the rejects table twice"
        return reasons

    def data_files(self, table: str) -> list[Path]:
        return [Path(uri.removeprefix("file://")) for uri in self.delta(table).file_uris()]
