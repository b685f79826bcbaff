//! Sends messages at least once.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{FutureProducer, FutureRecord, Producer as _};
use rdkafka::types::RDKafkaErrorCode;
use sluicebox_outage::Failure;

use crate::{Cluster, KafkaError, is_refusal};

const IN_FLIGHT: usize = 10_000;

pub struct Outgoing {
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(&'static str, String)>,
}

pub struct Producer {
    client: FutureProducer,
    cluster: Cluster,
    token_given: parking_lot::Mutex<Option<i64>>,
}

impl Producer {
    pub fn new(cluster: &Cluster) -> Result<Self, KafkaError> {
        let defaults =
            [("message.timeout.ms", "20000"), ("partitioner", "murmur2_random"), ("enable.idempotence", "true")];
        Ok(Self {
            client: cluster.client_config(&defaults).create()?,
            cluster: cluster.clone(),
            token_given: Default::default(),
        })
    }

    /// Returns once the brokers have every message. One that is too large for them goes with an empty value.
    pub async fn send(&self, topic: &str, messages: &[Outgoing]) -> Result<(), KafkaError> {
        let sends: Vec<_> = messages.iter().map(|message| self.send_one(topic, message)).collect();
        stream::iter(sends).buffered(IN_FLIGHT).try_collect().await
    }

    async fn send_one(&self, topic: &str, message: &Outgoing) -> Result<(), KafkaError> {
        let deliver = |value: Option<Vec<u8>>| async move {
            let headers = (message.headers.iter())
                .fold(OwnedHeaders::new(), |headers, (key, value)| headers.insert(Header { key, value: Some(value) }));
            let mut record = FutureRecord::<[u8], [u8]>::to(topic).headers(headers);
            (record.key, record.payload) = (message.key.as_deref(), value.as_deref());
            self.client.send(record, Duration::from_secs(20)).await.map(drop).map_err(|(error, _)| error)
        };
        let attempt = || async {
            self.cluster.sign_in(self.client.client(), &mut self.token_given.lock());
            let mut outcome = deliver(message.value.clone()).await;
            if outcome
                .as_ref()
                .is_err_and(|error| error.rdkafka_error_code() == Some(RDKafkaErrorCode::MessageSizeTooLarge))
            {
                outcome = deliver(Some(Vec::new())).await;
            }
            outcome.map_err(|error| match error.rdkafka_error_code() {
                Some(code) if is_refusal(code) || code == RDKafkaErrorCode::Fatal => {
                    Failure::Final(KafkaError::Refused {
                        service: self.cluster.service().to_owned(),
                        cause: format!("{topic}: {code}"),
                    })
                }
                _ => Failure::Outage(format!("writing to {topic}: {error}")),
            })
        };
        self.cluster.patience.wait_for(self.cluster.service(), attempt).await
    }
}
