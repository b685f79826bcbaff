"""The lake, read by Polars and delta-rs."""

from pathlib import Path
from typing import Any

import polars as pl
from deltalake import DeltaTable

from harness.kafka import Place


class Lake:
    def __init__(self, root: Path) -> None:
        self.root = root

    def version(self, table: str) -> int:
        """-1 until the table exists."""
        path = str(self.root / table)
        return DeltaTable(path).version() if any(Path(path).glob("_delta_log/*.json")) else -1

    def read(self, table: str) -> pl.DataFrame:
        return pl.read_delta(self.root / table)

    def rows(self, table: str, order: str = "id") -> list[dict[str, Any]]:
        """Without the audit columns."""
        return self.read(table).select(pl.exclude("^_.*$")).sort(order).to_dicts()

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
        return [Path(uri.removeprefix("file://")) for uri in DeltaTable(self.root / table).file_uris()]
