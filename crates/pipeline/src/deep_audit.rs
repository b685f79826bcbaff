//! `audit --deep`: finds the rows of bronze whose values no longer give their `_record_hash`.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::{Int32Type, Int64Type, Schema};
use futures::TryStreamExt;
use sluicebox_change::audit;
use sluicebox_lake::delta::{Rows, Table, read_file};
use sluicebox_lake::journal::Journal;
use sluicebox_lake::{Lake, LakeError, Layer};

use crate::Result;
use crate::ingest::record_hashes;

const MOST_NAMED: usize = 100;

/// Needs no key, since the hash is over masked values.
pub async fn altered_rows(lake: &Lake) -> Result<Vec<String>> {
    let (mut findings, mut altered) = (Vec::new(), 0);
    for source in Journal::sources(lake).await? {
        let mut journal = Journal::open(lake, &source).await?;
        for name in journal.state().definitions().map(|(_, it)| it.name.clone()).collect::<Vec<_>>() {
            let table = Table::open(lake, &Layer::Bronze.table(&name)).await?;
            // Taken after the table, so that it has each of the table's columns.
            journal.refresh().await?;
            let Some((_, definition)) = journal.state().definitions().find(|(_, it)| it.name == name) else { continue };
            let place = [audit::TOPIC, audit::PARTITION, audit::OFFSET, audit::RECORD_HASH]
                .map(|name| Arc::new(audit::field(name)));
            let own = table.schema().fields().iter().filter(|field| !audit::is_audit(field.name())).cloned();
            let schema = Arc::new(Schema::new(place.into_iter().chain(own).collect::<Vec<_>>()));
            for file in table.files() {
                let mut batches = match read_file(lake, table.name(), file, &schema, Rows::Live).await {
                    // The plain audit names these.
                    Err(LakeError::Missing(_) | LakeError::Parquet(_)) => continue,
                    other => other?,
                };
                while let Some(batch) = batches.try_next().await? {
                    let values =
                        schema.fields().iter().map(|field| field.name().as_str()).zip(batch.columns().iter().cloned());
                    let hashes = record_hashes(definition, &values.skip(4).collect::<Vec<_>>(), batch.num_rows())?;
                    let pairs = hashes.as_string::<i32>().iter().zip(batch.column(3).as_string::<i32>());
                    for (row, _) in pairs.enumerate().filter(|(_, (computed, stored))| computed != stored) {
                        altered += 1;
                        findings.extend((altered <= MOST_NAMED).then(|| {
                            format!(
                                "{}: the row of {} partition {} offset {} has been altered",
                                table.name(),
                                batch.column(0).as_string::<i32>().value(row),
                                batch.column(1).as_primitive::<Int32Type>().value(row),
                                batch.column(2).as_primitive::<Int64Type>().value(row)
                            )
                        }));
                    }
                }
            }
        }
    }
    findings.extend((altered > MOST_NAMED).then(|| format!("{} more rows have been altered", altered - MOST_NAMED)));
    Ok(findings)
}
