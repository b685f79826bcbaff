"""Compares a Sluicebox lake with the table that the generator expects, row for row."""

import argparse
from pathlib import Path

import polars as pl
from polars.testing import assert_frame_equal

MASKED = {"holder_name": "^[0-9a-f]{32}$", "ssn": "^[0-9a-f]{32}$", "email": "^v1:"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lake", type=Path)
    parser.add_argument("expected", type=Path)
    parser.add_argument("--records", type=int, required=True, help="how many the topic holds")
    args = parser.parse_args()

    expected = pl.read_parquet(args.expected).sort("account_id")
    silver = pl.scan_delta(args.lake / "silver" / "accounts").select(expected.columns).sort("account_id").collect()
    assert_frame_equal(silver.drop(*MASKED), expected.drop(*MASKED), check_exact=True)
    for name, form in MASKED.items():
        assert silver[name].is_null().equals(expected[name].is_null()), f"{name} has other NULLs"
        assert silver[name].str.contains(form).all(), f"{name} is not masked"
        pairs = pl.DataFrame({"clear": expected[name], "masked": silver[name]})
        assert pairs.n_unique() == expected[name].n_unique() == silver[name].n_unique(), f"{name} is not one to one"

    bronze = pl.scan_delta(args.lake / "bronze" / "accounts").select("_partition", "_offset").collect()
    assert bronze.height == bronze.n_unique() == args.records, (
        f"bronze has {bronze.height} rows, {bronze.n_unique()} of them distinct, for {args.records} records"
    )


if __name__ == "__main__":
    main()
