//! A Confluent-compatible schema registry.

use std::collections::HashSet;
use std::time::Duration;

use reqwest::StatusCode;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use sluicebox_outage::{Failure, Patience, with_causes};
use url::Url;

use crate::KafkaError;

const MOST_REFERENCES: usize = 1000;

/// A replica may not yet have the schema that a producer registered a moment ago.
const SECOND_LOOK: Duration = Duration::from_millis(300);

#[derive(Deserialize)]
struct Schema {
    schema: String,
    references: Option<Vec<Reference>>,
}

#[derive(Clone, PartialEq, Eq, Hash, Deserialize)]
struct Reference {
    subject: String,
    version: i64,
}

pub struct Registry {
    client: reqwest::Client,
    root: Url,
    service: String,
    patience: Patience,
}

impl Registry {
    pub fn new(settings: &sluicebox_config::Registry, patience: Patience) -> Result<Self, KafkaError> {
        let failed = |error: &dyn std::error::Error| KafkaError::Client(error.to_string());
        let root = Url::parse(&settings.url).map_err(|error| failed(&error))?;
        let client =
            reqwest::Client::builder().timeout(Duration::from_secs(20)).build().map_err(|error| failed(&error))?;
        // Without the user name and password that a URL may hold.
        let service = format!("the schema registry at {}{}", root.origin().ascii_serialization(), root.path());
        Ok(Self { client, root, service: service.trim_end_matches('/').to_owned(), patience })
    }

    pub fn service(&self) -> &str {
        &self.service
    }

    /// Whether the address is the root of a registry's API.
    pub async fn answers(&self) -> Result<bool, KafkaError> {
        Ok(self.get::<Vec<String>>(&["subjects"], None).await?.is_some())
    }

    /// The schema's references, each after those that it needs, and then the schema itself.
    pub async fn schema(&self, id: u32) -> Result<Option<Vec<String>>, KafkaError> {
        let path = ["schemas", "ids", &id.to_string()];
        let mut found = self.get::<Schema>(&path, None).await?;
        if found.is_none() {
            tokio::time::sleep(SECOND_LOOK).await;
            found = self.get(&path, None).await?;
        }
        let (mut unfinished, mut texts, mut seen) = (Vec::from_iter(found), Vec::new(), HashSet::new());
        while let Some(schema) = unfinished.last_mut() {
            match schema.references.as_mut().and_then(Vec::pop) {
                Some(reference) if seen.len() < MOST_REFERENCES && seen.insert(reference.clone()) => {
                    let path = ["subjects", &reference.subject, "versions", &reference.version.to_string()];
                    // One that is missing shows as an undefined type when the schema is read.
                    unfinished.extend(self.get::<Schema>(&path, Some("deleted=true")).await?);
                }
                Some(_) => {}
                None => texts.extend(unfinished.pop().map(|schema| schema.schema)),
            }
        }
        Ok((!texts.is_empty()).then_some(texts))
    }

    async fn get<T: DeserializeOwned>(&self, path: &[&str], query: Option<&str>) -> Result<Option<T>, KafkaError> {
        let mut url = self.root.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        url.set_query(query);
        let outage = |error: reqwest::Error| Failure::Outage(with_causes(&error.without_url()));
        let attempt = || async {
            let request = self.client.get(url.clone()).header("Accept", "application/vnd.schemaregistry.v1+json");
            let response = request.send().await.map_err(outage)?;
            match response.status() {
                status if status.is_success() => response.json().await.map(Some).map_err(outage),
                status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
                    Err(Failure::Final(KafkaError::Refused {
                        service: self.service.clone(),
                        cause: status.to_string(),
                    }))
                }
                // A proxy in front of a registry that is down says 404 too, but not in the registry's words.
                StatusCode::NOT_FOUND | StatusCode::BAD_REQUEST | StatusCode::UNPROCESSABLE_ENTITY
                    if response
                        .headers()
                        .get("content-type")
                        .is_some_and(|it| it.to_str().is_ok_and(|it| it.contains("json"))) =>
                {
                    Ok(None)
                }
                StatusCode::NOT_FOUND => Err(Failure::Outage("404 Not Found. Is the URL the root of its API?".into())),
                status => Err(Failure::Outage(status.to_string())),
            }
        };
        self.patience.wait_for(&self.service, attempt).await
    }
}
