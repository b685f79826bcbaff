//! The rejected changes to one table. A value cannot be carried forward past one that had sent it anew.

use std::collections::{HashMap, HashSet};

use crate::Result;
use crate::delta::Table;
use crate::journal::{ORIGIN_PROPERTY, SOURCE_PROPERTY};
use crate::rejects::{self, Shelf, Status};

/// Read only for tables whose changes leave out columns.
pub struct Rejected {
    shelf: Shelf,
    table: Option<Table>,
    files_read: HashSet<String>,
    /// By key, each change's `_seq` and the columns that it left out.
    changes: HashMap<String, Vec<(i64, Option<String>)>>,
}

impl Rejected {
    pub fn new(bronze: &Table) -> Self {
        let (source, origin) = (bronze.property(SOURCE_PROPERTY).unwrap_or_default(), bronze.property(ORIGIN_PROPERTY));
        let shelf = Shelf { source: source.to_owned(), status: Status::Rejected, origin: origin.map(Into::into) };
        Self { shelf, table: None, files_read: HashSet::new(), changes: HashMap::new() }
    }

    /// An entry reaches rejects before bronze, so this has all that came before what bronze has.
    pub async fn refresh(&mut self, lake: &crate::Lake) -> Result<()> {
        let mut table = match self.table.take() {
            Some(table) => table,
            None => Table::open(lake, &rejects::table_name()).await?,
        };
        table.catch_up().await?;
        if self.files_read.iter().any(|path| table.file(path).is_none()) {
            (self.files_read, self.changes) = Default::default();
        }
        for file in table.files().filter(|file| Shelf::of(file) == self.shelf).collect::<Vec<_>>() {
            if self.files_read.insert(file.path.clone()) {
                for reject in rejects::read(lake, file).await? {
                    let Some(key) = reject.key else { continue };
                    self.changes.entry(key).or_default().push((reject.seq, reject.unavailable));
                }
            }
        }
        self.table = Some(table);
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.changes.is_empty()
    }

    /// Whether a rejected change to the key came between two others, and had the column.
    pub fn has_sent(&self, key: &str, column: &str, after_seq: i64, before_seq: i64) -> bool {
        let mut between =
            self.changes.get(key).into_iter().flatten().filter(|(seq, _)| after_seq < *seq && *seq < before_seq);
        between.any(|(_, omitted)| !omitted.iter().flat_map(|names| names.split(',')).any(|name| name == column))
    }
}
