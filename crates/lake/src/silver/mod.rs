//! Silver follows bronze. An update appends the new row and marks the old one in a deletion vector,
//! so a batch costs what it holds.

mod changes;
mod files;
mod fold;
mod index;
mod past;
mod recover;
mod replica;
mod rows;

use arrow::array::RecordBatch;
use futures::TryStreamExt;
use sluicebox_change::audit;

pub(crate) use self::changes::followed_columns;

use self::files::Files;
use self::index::KeySet;
use self::past::Past;
use self::recover::Note;
use self::replica::Replica;
use crate::delta::{Add, Draft, Layout, Outcome, Rows, Stats, Table, conform, read_file};
use crate::journal::KEY_PROPERTY;
use crate::{Lake, LakeError, Layer, Result};

/// Rows in memory take about this many times their size in a file, counting the copies that a step makes.
const INFLATION: usize = 6;

#[derive(Debug, PartialEq, Eq)]
pub enum Progress {
    /// Silver has all of bronze.
    Current,
    /// Silver has moved on, here or in another worker, and there may be more to do.
    Moved,
}

/// Keeps one silver table in step with the bronze table of the same name.
pub struct Follower {
    lake: Lake,
    name: String,
    /// Absent at first, and whenever it may no longer match the table.
    state: Option<State>,
}

struct State {
    silver: Table,
    /// At the version that silver has reached.
    bronze: Table,
    replica: Replica,
}

impl Follower {
    pub fn new(lake: &Lake, name: &str) -> Self {
        Self { lake: lake.clone(), name: name.to_owned(), state: None }
    }

    /// Makes at most one commit.
    pub async fn step(&mut self) -> Result<Progress> {
        // The index changes before the commit, so only a step that ends well gives it back.
        let Some(mut state) = self.state.take() else { return self.start().await };
        if state.silver.advance().await?.is_some() {
            return Ok(Progress::Moved);
        }
        let (mut added, mut bytes) = (Vec::new(), 0);
        while bytes < self.step_bytes()
            && let Some(commit) = state.bronze.advance().await?
        {
            if !commit.is_ours() && commit.changes_data() {
                let cause = format!("version {} changes its rows. Run `sluicebox audit`", commit.version);
                return Err(LakeError::Foreign { table: state.bronze.name().to_string(), cause });
            }
            let new = commit.adds.into_iter().filter(|add| add.data_change);
            added.extend(new.inspect(|add| bytes += add.size as usize));
        }
        if added.is_empty() {
            self.state = Some(state);
            return Ok(Progress::Current);
        }
        let batches = match read_changes(&state.bronze, &added).await {
            // Vacuum has passed us.
            Err(LakeError::Missing(_)) => return self.rebuild().await,
            other => other?,
        };
        let past = Past { bronze: &state.bronze, so_far: None };
        state.replica.apply(&state.silver, &past, batches, KeySet::default()).await?;
        self.commit(state).await
    }

    /// Folds all of bronze anew. Readers see the old rows until one commit replaces them.
    pub async fn rebuild(&mut self) -> Result<Progress> {
        self.state = None;
        let silver = Table::open(&self.lake, &Layer::Silver.table(&self.name)).await?;
        let bronze = Table::open(&self.lake, &Layer::Bronze.table(&self.name)).await?;
        // A table that has had only a truncate has no key yet.
        if bronze.property(KEY_PROPERTY).is_none_or(str::is_empty) {
            return Ok(Progress::Current);
        }
        let mut files: Vec<_> = bronze.files().cloned().collect();
        files.sort_by_cached_key(|file| Stats::of(file).number_range(audit::SEQ));
        let (mut replica, mut done) = (Replica::new(&bronze, Files::replacing(&silver)), 0);
        while done < files.len() {
            let sizes_before =
                files[done..].iter().scan(0, |sum, file| Some(std::mem::replace(sum, *sum + file.size as usize)));
            let step = done..done + sizes_before.take_while(|bytes| *bytes < self.step_bytes()).count();
            done = step.end;
            let past = Past { bronze: &bronze, so_far: Some(&files[..done]) };
            replica.apply(&silver, &past, read_changes(&bronze, &files[step]).await?, KeySet::default()).await?;
        }
        self.commit(State { silver, bronze, replica }).await
    }

    async fn start(&mut self) -> Result<Progress> {
        let silver = Table::open(&self.lake, &Layer::Silver.table(&self.name)).await?;
        let latest = Table::open(&self.lake, &Layer::Bronze.table(&self.name)).await?;
        let note = silver.standing_note::<Note>().await?;
        let Some(note) =
            note.filter(|note| note.bronze_id == latest.id() && Some(note.bronze_version) <= latest.version())
        else {
            if silver.version().is_some() {
                tracing::warn!("{} was changed by another program, so it is rebuilt from bronze", silver.name());
            }
            return self.rebuild().await;
        };
        // The index is worth reading only once there is something to fold.
        if latest.version() == Some(note.bronze_version) {
            return Ok(Progress::Current);
        }
        let bronze = Table::open_at(&self.lake, latest.name(), note.bronze_version).await?;
        let replica = match Replica::recover(&silver, &bronze, note).await {
            Err(LakeError::Missing(_)) => return self.rebuild().await,
            other => other?,
        };
        self.state = Some(State { silver, bronze, replica });
        Ok(Progress::Moved)
    }

    async fn commit(&mut self, mut state: State) -> Result<Progress> {
        let note = state.replica.note(&state.bronze);
        let (adds, removes) = state.replica.files.stage(&state.silver).await?;
        let layout = Layout::new(changes::silver_columns(state.bronze.schema()))
            .with_property(Layout::DELETION_VECTORS, true)
            .with_property(KEY_PROPERTY, state.bronze.property(KEY_PROPERTY).unwrap_or_default());
        let draft = Draft {
            operation: "MERGE",
            layout: Some(layout),
            adds,
            removes,
            txn: Some((format!("sluicebox:{}", state.bronze.name()), note.bronze_version)),
            note: Some(serde_json::value::to_raw_value(&note)?),
        };
        if state.silver.commit(draft).await? == Outcome::Committed {
            self.state = Some(state);
        }
        Ok(Progress::Moved)
    }

    /// A step takes bronze files until they come to this size.
    fn step_bytes(&self) -> usize {
        self.lake.memory() / 8 / INFLATION
    }
}

async fn read_changes(bronze: &Table, files: &[Add]) -> Result<Vec<RecordBatch>> {
    let (schema, mut batches) = (followed_columns(bronze.schema()), Vec::new());
    for file in files {
        match bronze.lake().recent().take(&file.path).filter(|_| file.deletion_vector.is_none()) {
            Some(recent) => {
                batches.extend(recent.iter().map(|batch| conform(batch, &schema)).collect::<Result<Vec<_>>>()?)
            }
            None => batches.extend(
                read_file(bronze.lake(), bronze.name(), file, &schema, Rows::Live)
                    .await?
                    .try_collect::<Vec<_>>()
                    .await?,
            ),
        }
    }
    Ok(batches)
}
