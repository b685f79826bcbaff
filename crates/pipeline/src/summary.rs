//! What a run did, and what needs an operator.

use sluicebox_config::lake_name;
use sluicebox_lake::delta::{Stats, Table};
use sluicebox_lake::{Lake, Layer, TableName};

use crate::Result;
use crate::ingest::{Context, Ingest, Tally, declared};

#[derive(Debug)]
pub struct TableSummary {
    pub name: String,
    /// The records that this run sent to each place.
    pub bronze: u64,
    pub rejected: u64,
    pub held: u64,
    /// The rows that the silver or gold table now has.
    pub rows: Option<u64>,
}

#[derive(Debug, Default)]
pub struct Summary {
    pub tables: Vec<TableSummary>,
    /// Held tables, stopped topics and failing models, each with its remedy.
    pub troubles: Vec<String>,
}

impl Summary {
    pub(crate) async fn gather(context: &Context, sources: &[Ingest], other_troubles: Vec<String>) -> Result<Self> {
        let (config, lake, mut summary) = (&context.config, &context.lake, Self::default());
        for source in sources {
            for (origin, known) in &source.state().origins {
                let declared = declared(config, source.name(), origin).map(|(name, _)| name.clone());
                let name = known
                    .definition
                    .as_ref()
                    .map(|it| it.name.clone())
                    .or(declared)
                    .unwrap_or_else(|| lake_name(origin));
                let rows =
                    if known.definition.is_some() { count(lake, &Layer::Silver.table(&name)).await? } else { None };
                summary.troubles.extend(known.hold.as_ref().map(|reason| format!("table {name} is held: {reason}")));
                summary.add(name, source.tallies.get(&Some(origin.clone())).copied().unwrap_or_default(), rows);
            }
            if let Some(tally) = source.tallies.get(&None) {
                summary.add(format!("({}, no table)", source.name()), *tally, None);
            }
            summary
                .troubles
                .extend(source.stopped.iter().map(|(topic, reason)| format!("topic {topic} is stopped: {reason}")));
        }
        for table in config.gold.keys().map(|name| Layer::Gold.table(name)) {
            summary.add(table.to_string(), Tally::default(), count(lake, &table).await?);
        }
        summary.troubles.extend(other_troubles);
        for name in config.tables.keys().filter(|name| !summary.tables.iter().any(|table| table.name == **name)) {
            tracing::warn!("tables.{name} has had no records. If it should have, check its `from`");
        }
        Ok(summary)
    }

    fn add(&mut self, name: String, Tally { bronze, rejected, held }: Tally, rows: Option<u64>) {
        self.tables.push(TableSummary { name, bronze, rejected, held, rows });
    }
}

async fn count(lake: &Lake, name: &TableName) -> Result<Option<u64>> {
    let table = Table::open(lake, name).await?;
    Ok(table.version().map(|_| table.files().map(Stats::live_rows).sum()))
}
