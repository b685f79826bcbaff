//! What the stages share, and the decoding of one source's records.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use sluicebox_cdc::{Decoded, Decoder, TableSettings};
use sluicebox_change::{Records, TopicPartition};
use sluicebox_config::{self as config, Config};
use sluicebox_kafka::Registry;
use sluicebox_lake::Lake;
use sluicebox_lake::journal::State;
use sluicebox_outage::Patience;
use sluicebox_privacy::Keyring;

use super::admit::declared;
use crate::Result;
use crate::author::Author;

const SCHEMAS_AT_ONCE: usize = 32;

/// What lasts for one run of a worker.
pub struct Context {
    pub config: Config,
    pub lake: Lake,
    pub keyring: Keyring,
    pub patience: Patience,
    pub author: Author,
}

impl Context {
    pub fn new(config: Config, lake: Lake, keyring: Keyring, patience: Patience) -> Arc<Self> {
        Arc::new(Self { author: Author::new(&config, &lake), config, lake, keyring, patience })
    }
}

/// Records of one partition, with their order of arrival.
#[derive(Clone)]
pub struct Piece {
    pub partition: TopicPartition,
    pub life: i32,
    /// The offsets that the piece accounts for.
    pub offsets: std::ops::Range<i64>,
    pub records: Arc<Records>,
    pub seqs: Seqs,
}

#[derive(Clone)]
pub enum Seqs {
    From(i64),
    /// Records keep the `_seq` of their first journal entry.
    Kept(Arc<[i64]>),
}

impl Piece {
    pub fn seq(&self, record: u32) -> i64 {
        match &self.seqs {
            Seqs::From(first) => first + i64::from(record),
            Seqs::Kept(seqs) => seqs[record as usize],
        }
    }
}

pub struct Source {
    pub context: Arc<Context>,
    pub name: String,
    pub settings: config::Source,
    pub registry: Option<Registry>,
    pub decoder: Decoder,
}

impl Source {
    pub fn new(context: &Arc<Context>, name: &str) -> Result<Arc<Self>> {
        let settings = context.config.sources[name].clone();
        let registry = settings.registry.as_ref().filter(|_| settings.encoding == config::Encoding::Avro);
        let registry = registry.map(|registry| Registry::new(registry, context.patience)).transpose()?;
        let decoder = Decoder::new(settings.encoding, settings.decimals);
        Ok(Arc::new(Self { context: context.clone(), name: name.to_owned(), settings, registry, decoder }))
    }

    /// `origin` is the table of all the records, where that is known.
    pub async fn decode(
        self: &Arc<Self>,
        state: &Arc<State>,
        pieces: Vec<Piece>,
        origin: Option<&Arc<str>>,
    ) -> Result<Vec<(Piece, Decoded)>> {
        if let Some(registry) = &self.registry {
            let missing: BTreeSet<_> =
                pieces.iter().flat_map(|piece| self.decoder.missing_schemas(&piece.records)).collect();
            let fetches: Vec<_> = missing
                .into_iter()
                .map(|id| async move { registry.schema(id).await.map(|texts| (id, texts)) })
                .collect();
            let mut schemas = stream::iter(fetches).buffer_unordered(SCHEMAS_AT_ONCE);
            while let Some((id, texts)) = schemas.try_next().await? {
                texts.inspect(|texts| self.decoder.add_schema(id, texts));
            }
        }
        let (source, state, origin) = (self.clone(), state.clone(), origin.cloned());
        in_parallel(pieces, move |piece| {
            let carried = state
                .topics
                .get(&piece.partition.topic)
                .into_iter()
                .flat_map(|topic| topic.facts.origins.iter().cloned());
            let tables = origin.clone().map_or_else(|| carried.collect(), |origin| vec![origin]);
            let settings = |origin: &str| {
                let definition = state.origins.get(origin).and_then(|known| known.definition.as_ref());
                TableSettings {
                    table: declared(&source.context.config, &source.name, origin).map(|(_, table)| table),
                    stored: definition.and_then(|definition| definition.source_fields().ok()).unwrap_or_default(),
                }
            };
            let decoded = source.decoder.decode(&piece.records, &tables, &settings)?;
            Ok((piece, decoded))
        })
        .await
    }
}

/// Does work that needs no I/O on all cores, keeping its order.
pub async fn in_parallel<T: Send + 'static, R: Send + 'static>(
    items: Vec<T>,
    work: impl Fn(T) -> Result<R> + Send + Sync + 'static,
) -> Result<Vec<R>> {
    let work = Arc::new(work);
    let start = move |item| {
        let work = work.clone();
        async move { tokio::task::spawn_blocking(move || work(item)).await? }
    };
    stream::iter(items).map(start).buffered(cores()).try_collect().await
}

/// Several batches are in flight at once, each as raw records and as columns.
pub fn batch_bytes(config: &Config) -> usize {
    (config.memory.0 / 24).min(256 << 20)
}

pub fn cores() -> usize {
    static CORES: std::sync::LazyLock<usize> =
        std::sync::LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    *CORES
}
