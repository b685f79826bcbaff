//! Short stories, each told to the real ingestion and followers over a lake in memory.

use std::collections::BTreeMap;
use std::sync::Arc;

use object_store::memory::InMemory;
use serde_json::{Value, json};
use sluicebox_change::{Record, TopicPartition};
use sluicebox_kafka::Chunk;
use sluicebox_lake::delta::{Add, Draft, Outcome, Rows, Table, copy_rows, removal};
use sluicebox_lake::journal::{Entry, FileChange, Journal, Kind, Verdict};
use sluicebox_lake::silver::{Follower, Pace, Progress};
use sluicebox_lake::{Lake, Layer};
use sluicebox_outage::Patience;
use sluicebox_pipeline::ingest::Ingest;

use crate::rig;

struct Story {
    lake: Lake,
    folder: tempfile::TempDir,
    offset: i64,
}

impl Story {
    fn new() -> Self {
        let lake = Lake::on(Arc::new(InMemory::new()), Arc::new(|| 0), 64 << 20, Patience::Forever).unwrap();
        Self { lake, folder: tempfile::tempdir().unwrap(), offset: 0 }
    }

    /// Starts a worker whose table `t` has these settings, and gives it one batch. Returns the hold, if there is one.
    async fn run(&mut self, settings: &str, changes: &[(&str, Value)]) -> Option<String> {
        let config = rig::config(
            self.folder.path(),
            &format!("batch: {{ max_records: 1 }}\ntables: {{ t: {{ from: public.t, {settings} }} }}"),
        );
        let context = rig::context(config.unwrap(), self.lake.clone()).await.unwrap();
        let mut ingest = Ingest::open(&context, rig::SOURCE).await.unwrap();
        let (from, mut records) = (self.offset, sluicebox_change::Records::default());
        for (op, row) in changes {
            let source = json!({"schema": "public", "table": "t", "lsn": self.offset + 1});
            let (key, value) =
                (json!({"id": row["id"]}).to_string(), json!({"op": op, "after": row, "source": source}).to_string());
            records.push(Record {
                offset: self.offset,
                timestamp_ms: 0,
                key: Some(key.as_bytes()),
                value: Some(value.as_bytes()),
            });
            self.offset += 1;
        }
        let partition = TopicPartition { topic: "t".into(), partition: 0 };
        let chunk = Chunk { partition, from: (from > 0).then_some(from), to: self.offset, records: Arc::new(records) };
        ingest.take(vec![chunk], &BTreeMap::new()).await.unwrap();
        while ingest.drain(|_| true).await.unwrap() {}
        let mut follower = Follower::new(&self.lake, "t", Default::default());
        while follower.step(Pace::Easy).await.unwrap() == Progress::Moved {}
        ingest.state().holds().next().map(|(_, reason)| reason.to_owned())
    }

    async fn silver(&self, columns: &[&str]) -> Vec<String> {
        rig::rows(&self.lake, &Layer::Silver.table("t"), columns)
            .await
            .unwrap()
            .iter()
            .map(|row| row.join("|"))
            .collect()
    }
}

fn holds_for(hold: Option<String>, text: &str) {
    assert!(hold.as_ref().is_some_and(|reason| reason.contains(text)), "{hold:?}");
}

#[tokio::test]
async fn a_masked_column_that_is_renamed_is_not_stored_in_the_clear() {
    let mut story = Story::new();
    assert_eq!(story.run("mask: { ssn: token }", &[("c", json!({"id": 1, "ssn": "1"}))]).await, None);
    holds_for(
        story.run("mask: { ssn: token }", &[("c", json!({"id": 2, "gov_no": "1"}))]).await,
        "Add `gov_no: token`",
    );
    assert_eq!(story.run("mask: { ssn: token, gov_no: 'token:ssn' }", &[]).await, None);
    let rows = story.silver(&["ssn", "gov_no"]).await;
    assert!(rows[0].len() == 33 && rows[0].trim_matches('|') == rows[1].trim_matches('|'), "{rows:?}");
}

#[tokio::test]
async fn an_older_config_cannot_drain_what_a_newer_one_masks() {
    let mut story = Story::new();
    assert_eq!(story.run("", &[("c", json!({"id": 1, "notes": "open"}))]).await, None);
    holds_for(
        story.run("mask: { notes: token }", &[("c", json!({"id": 2, "notes": "secret"}))]).await,
        "would mix two forms",
    );
    holds_for(story.run("", &[]).await, "another config masks `notes`");
    assert_eq!(story.silver(&["notes"]).await, ["open"]);
    assert_eq!(story.run("mask: { notes: plaintext }", &[]).await, None);
}

#[tokio::test]
async fn a_mask_and_a_check_wait_for_a_column_that_is_added_later() {
    let (mut story, settings) =
        (Story::new(), "mask: { notes: token }, expect: [{ name: a, check: notes IS NOT NULL, on_failure: reject }]");
    holds_for(story.run(settings, &[("c", json!({"id": 1}))]).await, "`notes`, which is not a column");
    assert_eq!(story.run(settings, &[("c", json!({"id": 2, "notes": "secret"}))]).await, None);
    let rows = story.silver(&["id", "notes"]).await;
    assert_eq!((rows[0].as_str(), rows[1].len()), ("1|", 34));
}

#[tokio::test]
async fn a_plaintext_glob_does_not_cover_a_personal_column_that_comes_later() {
    let (mut story, settings) = (Story::new(), "mask: { '*': plaintext }");
    assert_eq!(story.run(settings, &[("c", json!({"id": 1, "phone": "1"}))]).await, None);
    holds_for(
        story.run(settings, &[("c", json!({"id": 2, "phone": "2", "email": "a@b"}))]).await,
        "`mask: { email: token }`",
    );
}

#[tokio::test]
async fn a_value_is_not_carried_past_a_rejected_change_that_had_sent_it() {
    let (mut story, settings) = (Story::new(), "expect: [{ name: a, check: v > 0, on_failure: reject }]");
    let (row, unchanged) = (|id, v, doc| json!({"id": id, "v": v, "doc": doc}), "__debezium_unavailable_value");
    story.run(settings, &[("c", row(1, 1, "old")), ("c", row(2, 1, "old")), ("u", row(1, -1, "new"))]).await;
    story
        .run(settings, &[("u", row(2, -1, unchanged)), ("u", row(1, 2, unchanged)), ("u", row(2, 2, unchanged))])
        .await;
    assert_eq!(story.silver(&["id", "v", "doc", "_unavailable"]).await, ["1|2||doc", "2|2|old|"]);
}

#[tokio::test]
async fn a_name_that_another_source_has_holds_the_table() {
    let mut story = Story::new();
    story.run("", &[]).await;
    story.lake.put(&Layer::Ops.table("_names"), "t", "cards").await.unwrap();
    story.offset = 0;
    holds_for(story.run("", &[("c", json!({"id": 1}))]).await, "another table has it");
}

#[tokio::test]
async fn a_compaction_that_another_program_forestalls_is_passed_over() {
    let (mut story, name) = (Story::new(), Layer::Bronze.table("t"));
    story.run("", &[("c", json!({"id": 1}))]).await;
    let mut bronze = Table::open(&story.lake, &name).await.unwrap();
    let file = bronze.files().next().unwrap().clone();
    let copy =
        async || Add { data_change: false, ..copy_rows(&bronze, vec![(&file, Rows::Live)]).await.unwrap().unwrap() };
    let (ours, theirs) = (copy().await, copy().await);

    // The worker dies between the journal and the table.
    let mut journal = Journal::open(&story.lake, rig::SOURCE).await.unwrap();
    let change = FileChange { remove: vec![file.clone()], kept: vec![ours], ..FileChange::default() };
    let entry = Entry { kind: Kind::Compact, tables: [(name, change)].into(), ..Entry::default() };
    let (rows, state) = (journal.write_rows(&entry).await.unwrap(), journal.state().clone());
    assert_eq!(journal.commit(entry, rows, &state, &[]).await.unwrap(), Verdict::Taken);
    let optimize = Draft { adds: vec![theirs], removes: vec![removal(&file, 0, false)], ..Draft::default() };
    assert_eq!(bronze.commit(optimize).await.unwrap(), Outcome::Committed);

    for id in [2, 3] {
        assert_eq!(sluicebox_lake::audit::audit(&story.lake).await.unwrap().findings, [""; 0]);
        story.run("", &[("c", json!({"id": id}))]).await;
    }
    assert_eq!(story.silver(&["id"]).await, ["1", "2", "3"]);
}
