//! Questions to the brokers: topics, their ids and their offsets.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::KafkaResult;
use rdkafka::types::RDKafkaErrorCode;
use rdkafka::{ClientConfig, ClientContext, Offset, TopicPartitionList};
use sluicebox_change::TopicPartition;
use sluicebox_outage::{Failure, Patience};

use crate::msk::{self, Tokens};
use crate::{COMMIT_MARK, KafkaError, Offsets, client_config, is_refusal, native};

/// A call that times out is repeated with twice the time, so that a dead address is reported early
/// and a slow cluster is still heard.
const FIRST_TIMEOUT: Duration = Duration::from_millis(1500);
const LONGEST_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
pub enum Moment {
    Earliest,
    /// The end of what a read_committed consumer may see.
    Latest,
    /// The first record at or after these milliseconds since 1970, or else the end.
    Time(i64),
}

/// Keeps the reason for a failed connection, which the failed call itself does not give.
#[derive(Default)]
struct LastError(Mutex<Option<(RDKafkaErrorCode, String)>>);

impl ClientContext for LastError {
    fn error(&self, error: rdkafka::error::KafkaError, reason: &str) {
        if let Some(code) = error.rdkafka_error_code().filter(|code| *code != RDKafkaErrorCode::AllBrokersDown) {
            *self.0.lock() = Some((code, reason.to_owned()));
        }
    }
}

impl ConsumerContext for LastError {}

/// The brokers, and how to sign in to them.
#[derive(Clone)]
pub struct Cluster {
    client: Arc<BaseConsumer<LastError>>,
    settings: Arc<sluicebox_config::Kafka>,
    tokens: Option<Tokens>,
    group: Arc<str>,
    service: Arc<str>,
    pub(crate) patience: Patience,
}

impl Cluster {
    pub async fn new(config: &sluicebox_config::Config, patience: Patience) -> Result<Self, KafkaError> {
        let mut own = client_config(&config.kafka, &[]);
        // It never joins the group, and only asks for its offsets.
        own.remove("group.instance.id").set("allow.auto.create.topics", "false").set("group.id", &config.name);
        // It is polled only after a call, so its log would come late. Its errors reach the caller.
        own.set_log_level(rdkafka::config::RDKafkaLogLevel::Emerg);
        let tokens = match &config.kafka.msk_iam {
            Some(msk) => Some(msk::tokens(&msk.region, patience).await?),
            None => None,
        };
        Ok(Self {
            client: Arc::new(own.set("enable.auto.commit", "false").create_with_context(LastError::default())?),
            settings: Arc::new(config.kafka.clone()),
            tokens,
            group: config.name.as_str().into(),
            service: format!("Kafka at {}", config.kafka.brokers).into(),
            patience,
        })
    }

    pub(crate) fn client_config(&self, defaults: &[(&str, &str)]) -> ClientConfig {
        client_config(&self.settings, defaults)
    }

    pub(crate) fn group(&self) -> &str {
        &self.group
    }

    /// Hands a client the latest MSK token, unless `given` says that it has it.
    pub(crate) fn sign_in<C: ClientContext>(&self, client: &rdkafka::client::Client<C>, given: &mut Option<i64>) {
        if let Some(token) = self.tokens.as_ref().map(Tokens::borrow).filter(|token| Some(token.expires_ms) != *given) {
            native::set_token(client, &token.text, token.expires_ms);
            *given = Some(token.expires_ms);
        }
    }

    /// The group's offsets that someone else has committed, as Kafka's own tools do.
    pub async fn resets(&self, partitions: &[TopicPartition]) -> Result<Offsets, KafkaError> {
        self.ask_offsets(partitions, Offset::Invalid, |client, list, timeout| client.committed_offsets(list, timeout))
            .await
    }

    /// The brokers, as messages name them.
    pub fn service(&self) -> &str {
        &self.service
    }

    /// Every topic, with its number of partitions.
    pub async fn topics(&self) -> Result<BTreeMap<String, i32>, KafkaError> {
        self.ask(|client, timeout| {
            let metadata = client.fetch_metadata(None, timeout)?;
            Ok(metadata
                .topics()
                .iter()
                .map(|topic| (topic.name().to_owned(), topic.partitions().len() as i32))
                .collect())
        })
        .await
    }

    /// Leaves out topics that do not exist, and those of brokers too old to have ids.
    pub async fn topic_ids(&self, topics: Vec<String>) -> Result<BTreeMap<String, String>, KafkaError> {
        if topics.is_empty() {
            return Ok(BTreeMap::new());
        }
        let ids = self.ask(move |client, timeout| {
            // Any broker that answers will do. Left alone, the client would wait for a controller.
            let broker = client.fetch_metadata(Some(&topics[0]), timeout)?.orig_broker_id();
            native::topic_ids(client, broker, &topics, timeout).map_err(rdkafka::error::KafkaError::MetadataFetch)
        });
        Ok(ids.await?.into_iter().filter_map(|(topic, id)| Some((topic, id?))).collect())
    }

    pub async fn offsets(&self, partitions: &[TopicPartition], moment: Moment) -> Result<Offsets, KafkaError> {
        let ends = if matches!(moment, Moment::Time(_)) {
            self.look_up(partitions, Offset::End).await?
        } else {
            Offsets::new()
        };
        let wanted = match moment {
            Moment::Earliest => Offset::Beginning,
            Moment::Latest => Offset::End,
            Moment::Time(ms) => Offset::Offset(ms.max(0)),
        };
        Ok(ends.into_iter().chain(self.look_up(partitions, wanted).await?).collect())
    }

    async fn look_up(&self, partitions: &[TopicPartition], wanted: Offset) -> Result<Offsets, KafkaError> {
        self.ask_offsets(partitions, wanted, |client, list, timeout| client.offsets_for_times(list, timeout)).await
    }

    /// Leaves out partitions that have no such offset, and offsets that carry our mark.
    async fn ask_offsets(
        &self,
        partitions: &[TopicPartition],
        wanted: Offset,
        call: fn(&BaseConsumer<LastError>, TopicPartitionList, Duration) -> KafkaResult<TopicPartitionList>,
    ) -> Result<Offsets, KafkaError> {
        if partitions.is_empty() {
            return Ok(Offsets::new());
        }
        let list = partition_list(partitions.iter().map(|partition| (partition, wanted)))?;
        self.ask(move |client, timeout| {
            let mut offsets = Offsets::new();
            for found in call(client, list.clone(), timeout)?.elements() {
                found.error()?;
                if let Offset::Offset(offset) = found.offset()
                    && found.metadata() != COMMIT_MARK
                {
                    offsets
                        .insert(TopicPartition { topic: found.topic().into(), partition: found.partition() }, offset);
                }
            }
            Ok(offsets)
        })
        .await
    }

    /// Creates the topic, with the brokers' defaults, unless it exists.
    pub async fn ensure_topic(&self, topic: &str) -> Result<(), KafkaError> {
        if self.topics().await?.contains_key(topic) {
            return Ok(());
        }
        let admin: AdminClient<DefaultClientContext> = self.client_config(&[]).create()?;
        let attempt = || async {
            self.sign_in(admin.inner(), &mut None);
            let options = AdminOptions::new().request_timeout(Some(LONGEST_TIMEOUT));
            let reply = admin.create_topics([&NewTopic::new(topic, -1, TopicReplication::Fixed(-1))], &options).await;
            match reply.map_err(|error| Failure::Outage(error.to_string()))?.pop() {
                Some(Ok(_) | Err((_, RDKafkaErrorCode::TopicAlreadyExists))) => Ok(()),
                Some(Err((_, code))) if is_refusal(code) => {
                    Err(self.refusal(format!("creating the topic {topic}: {code}. Create it yourself")))
                }
                other => Err(Failure::Outage(format!("creating the topic {topic}: {other:?}"))),
            }
        };
        self.patience.wait_for(&self.service, attempt).await
    }

    fn refusal(&self, cause: String) -> Failure<KafkaError> {
        Failure::Final(KafkaError::Refused { service: self.service.to_string(), cause })
    }

    /// Runs a blocking call until the brokers answer it.
    async fn ask<T: Send + 'static>(
        &self,
        call: impl Fn(&BaseConsumer<LastError>, Duration) -> KafkaResult<T> + Send + Sync + 'static,
    ) -> Result<T, KafkaError> {
        let call = Arc::new(call);
        let mut timeouts = std::iter::successors(Some(FIRST_TIMEOUT), |last| Some(LONGEST_TIMEOUT.min(*last * 2)));
        let attempt = || {
            self.sign_in(self.client.client(), &mut None);
            let (client, call, timeout) = (self.client.clone(), call.clone(), timeouts.next().unwrap_or_default());
            async move {
                let asked = tokio::task::spawn_blocking(move || {
                    let outcome = call(&client, timeout);
                    let wait = Duration::from_millis(if outcome.is_err() { 10 } else { 0 });
                    while client.poll(wait).is_some() {}
                    (outcome, client.context().0.lock().take())
                });
                match asked.await.map_err(|error| Failure::Final(KafkaError::Client(error.to_string())))? {
                    (Ok(answer), _) => Ok(answer),
                    (Err(_), Some((code, cause))) if is_refusal(code) => Err(self.refusal(cause)),
                    (Err(error), _) if error.rdkafka_error_code().is_some_and(is_refusal) => {
                        Err(self.refusal(error.to_string()))
                    }
                    (Err(error), last) => {
                        Err(Failure::Outage(last.map_or_else(|| error.to_string(), |(_, cause)| cause)))
                    }
                }
            }
        };
        self.patience.wait_for(&self.service, attempt).await
    }
}

pub fn partition_list<'a>(
    offsets: impl IntoIterator<Item = (&'a TopicPartition, Offset)>,
) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (partition, offset) in offsets {
        // `add_partition_offset` would search the list each time.
        list.add_partition(&partition.topic, partition.partition).set_offset(offset)?;
    }
    Ok(list)
}
