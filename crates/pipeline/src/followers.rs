//! The tasks that carry bronze on to silver and gold, and rejects to the dead-letter topic.
//!
//! Each sleeps until it is woken. Which worker wakes which task only saves work: a commit from a
//! second worker is safe.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;
use sluicebox_lake::silver::{self, Progress};
use sluicebox_lake::{Layer, TableName};
use sluicebox_sql::{Model, Refresh, SqlError};
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;

use crate::Result;
use crate::dead_letter::DeadLetters;
use crate::ingest::{Context, cores};

pub struct Followers {
    context: Arc<Context>,
    silver_tasks: JoinSet<Result<()>>,
    other_tasks: JoinSet<Result<()>>,
    /// The journal version that each silver task is to reach. Dropping the sender ends the task.
    silver: BTreeMap<String, watch::Sender<u64>>,
    gold: watch::Sender<()>,
    dead_letters: watch::Sender<u64>,
    /// Bounds the memory of silver's steps, however many tables there are.
    turns: Arc<Semaphore>,
    failing_models: Arc<Mutex<BTreeMap<TableName, String>>>,
}

impl Followers {
    pub fn start(context: &Arc<Context>, models: Vec<Model>, dead_letters: Option<DeadLetters>) -> Self {
        let mut followers = Self {
            context: context.clone(),
            silver_tasks: JoinSet::new(),
            other_tasks: JoinSet::new(),
            silver: BTreeMap::new(),
            gold: watch::Sender::default(),
            dead_letters: watch::Sender::default(),
            turns: Arc::new(Semaphore::new(cores().min(4))),
            failing_models: Arc::default(),
        };
        if !models.is_empty() {
            let gold = Gold {
                context: context.clone(),
                models,
                failing: followers.failing_models.clone(),
                seen: BTreeSet::new(),
            };
            followers.other_tasks.spawn(gold.follow(followers.gold.subscribe()));
        }
        if let Some(mut dead_letters) = dead_letters {
            let mut woken = followers.dead_letters.subscribe();
            followers.other_tasks.spawn(async move {
                while woken.changed().await.is_ok() {
                    dead_letters.catch_up().await?;
                }
                Ok(())
            });
        }
        followers
    }

    /// Follows exactly these silver tables, each up to a journal version.
    pub fn follow_silver(&mut self, tables: BTreeMap<String, u64>) {
        self.silver.retain(|name, _| tables.contains_key(name));
        for (name, version) in tables {
            let wake = self.silver.entry(name).or_insert_with_key(|name| {
                let (wake, woken) = watch::channel(u64::MAX);
                let follower = silver::Follower::new(&self.context.lake, name);
                let task = follow_silver(follower, woken, self.turns.clone(), self.gold.clone());
                self.silver_tasks.spawn(task);
                wake
            });
            wake.send_if_modified(|known| std::mem::replace(known, version) != version);
        }
    }

    /// `version` changes whenever a journal has added to rejects.
    pub fn follow_rejects(&self, version: u64) {
        self.dead_letters.send_if_modified(|known| std::mem::replace(known, version) != version);
    }

    /// Has gold look at every model, as when it starts or when other workers follow some of silver.
    pub fn refresh_gold(&self) {
        self.gold.send_replace(());
    }

    /// Returns only if a task has failed.
    pub async fn failure(&mut self) -> crate::Error {
        loop {
            let ended = tokio::select! {
                Some(ended) = self.silver_tasks.join_next() => ended,
                Some(ended) = self.other_tasks.join_next() => ended,
                else => std::future::pending().await,
            };
            if let Err(error) = ended.unwrap_or_else(|panic| Err(panic.into())) {
                return error;
            }
        }
    }

    /// Lets every task do what it was woken for. Returns the models that fail, with the cause.
    pub async fn finish(mut self) -> Result<BTreeMap<TableName, String>> {
        self.silver.clear();
        while let Some(ended) = self.silver_tasks.join_next().await {
            ended??;
        }
        drop((self.gold, self.dead_letters));
        while let Some(ended) = self.other_tasks.join_next().await {
            ended??;
        }
        Ok(std::mem::take(&mut self.failing_models.lock()))
    }
}

async fn follow_silver(
    mut follower: silver::Follower,
    mut woken: watch::Receiver<u64>,
    turns: Arc<Semaphore>,
    gold: watch::Sender<()>,
) -> Result<()> {
    while woken.changed().await.is_ok() {
        loop {
            let _turn = turns.acquire().await;
            if follower.step().await? == Progress::Current {
                break;
            }
            gold.send_replace(());
        }
    }
    Ok(())
}

struct Gold {
    context: Arc<Context>,
    models: Vec<Model>,
    failing: Arc<Mutex<BTreeMap<TableName, String>>>,
    /// Models that have been reported as waiting for a table.
    seen: BTreeSet<TableName>,
}

impl Gold {
    async fn follow(mut self, mut woken: watch::Receiver<()>) -> Result<()> {
        while woken.changed().await.is_ok() {
            let rest = tokio::time::sleep(self.context.config.batch.interval.0);
            self.refresh().await?;
            // The rest is cut short when the worker ends.
            let mut ending = woken.clone();
            tokio::select! {
                () = rest => {}
                _ = ending.wait_for(|_| false) => {}
            }
        }
        Ok(())
    }

    /// A model that fails keeps its last good rows, and stops nothing else.
    async fn refresh(&mut self) -> Result<()> {
        let config = &self.context.config;
        for model in &self.models {
            let table = &model.table;
            let failure = match model.refresh(&self.context.lake).await {
                Ok(refresh) => {
                    if refresh == Refresh::Recomputed {
                        tracing::debug!("{table} is recomputed");
                    }
                    None
                }
                Err(SqlError::Lake(error)) => return Err(error.into()),
                // Debezium makes a table's topic only with its first row.
                Err(SqlError::NoTable { table: input, .. })
                    if input.layer == Layer::Gold || config.tables.contains_key(&*input.name) =>
                {
                    if self.seen.insert(table.clone()) {
                        tracing::info!("{table} waits for the first rows of {input}");
                    }
                    None
                }
                Err(error) => Some(error.to_string()),
            };
            match failure {
                Some(cause) if self.failing.lock().insert(table.clone(), cause.clone()).as_ref() != Some(&cause) => {
                    tracing::error!("{}", config.error(&format!("{table}.sql"), cause));
                }
                Some(_) => {}
                None => drop(self.failing.lock().remove(table)),
            }
        }
        Ok(())
    }
}
