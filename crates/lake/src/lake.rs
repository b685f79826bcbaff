//! Where the tables are, and the clock that dates what is written to them.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use bytes::Bytes;
use deltalake::logstore::{LogStoreRef, StorageConfig, default_logstore, logstore_for};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ObjectStore, ObjectStoreExt, PutMode, PutPayload};
use sluicebox_config::Config;
use sluicebox_outage::Patience;
use tokio_util::task::TaskTracker;
use url::Url;

use crate::recent::Recent;
use crate::store::Patient;
use crate::{LakeError, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Layer {
    Bronze,
    Silver,
    Gold,
    Ops,
}

impl Layer {
    pub const ALL: [Self; 4] = [Self::Bronze, Self::Silver, Self::Gold, Self::Ops];

    pub fn name(self) -> &'static str {
        ["bronze", "silver", "gold", "ops"][self as usize]
    }

    pub fn table(self, name: &str) -> TableName {
        TableName { layer: self, name: name.into() }
    }
}

/// Shown, and stored, as `layer.name`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct TableName {
    pub layer: Layer,
    pub name: Arc<str>,
}

impl fmt::Display for TableName {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}.{}", self.layer.name(), self.name)
    }
}

impl FromStr for TableName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (layer, name) = text.split_once('.').unwrap_or_default();
        let layer = Layer::ALL.into_iter().find(|known| known.name() == layer);
        let layer = layer.filter(|_| !name.is_empty() && sluicebox_config::lake_name(name) == name);
        layer
            .map(|layer| layer.table(name))
            .ok_or_else(|| format!("`{text}` is not a table. Write it like silver.accounts"))
    }
}

impl TryFrom<String> for TableName {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<TableName> for String {
    fn from(name: TableName) -> Self {
        name.to_string()
    }
}

/// Microseconds since 1970.
pub type Clock = Arc<dyn Fn() -> i64 + Send + Sync>;

/// One layer's folder in a store.
#[derive(Clone)]
struct Place {
    store: Arc<dyn ObjectStore>,
    url: Url,
    path: Path,
}

#[derive(Clone)]
pub struct Lake(Arc<Shared>);

struct Shared {
    places: Vec<Place>,
    clock: Clock,
    memory: usize,
    recent: Recent,
    upkeep: TaskTracker,
}

impl Lake {
    pub fn open(config: &Config, patience: Patience) -> Result<Self> {
        let (store, url) = connect(config, &config.lake.url, patience)?;
        Self::on(store, &url, Arc::new(|| chrono::Utc::now().timestamp_micros()), config.memory.0)
    }

    /// A lake in the folder `url` of any store.
    pub fn on(store: Arc<dyn ObjectStore>, url: &Url, clock: Clock, memory: usize) -> Result<Self> {
        let place = |layer: Layer| {
            let url = child_url(url, layer.name());
            let path = Path::from_url_path(url.path()).map_err(object_store::Error::from)?;
            Ok(Place { store: store.clone(), url, path })
        };
        let places = Layer::ALL.into_iter().map(place).collect::<Result<_>>()?;
        Ok(Self(Arc::new(Shared {
            places,
            clock,
            memory,
            recent: Recent::new(memory / 8),
            upkeep: TaskTracker::new(),
        })))
    }

    pub fn now_us(&self) -> i64 {
        (self.0.clock)()
    }

    /// The worker's whole budget, in bytes.
    pub fn memory(&self) -> usize {
        self.0.memory
    }

    /// The names of the folders in a layer.
    pub async fn list(&self, layer: Layer) -> Result<Vec<String>> {
        let place = self.place(layer);
        let folders = place.store.list_with_delimiter(Some(&place.path)).await?.common_prefixes;
        Ok(folders.iter().filter_map(|folder| folder.filename()).map(str::to_owned).collect())
    }

    /// Reads a file of a table, if it exists.
    pub async fn get(&self, table: &TableName, file: &str) -> Result<Option<Bytes>> {
        match self.store(table).get(&self.path(table, file)?).await {
            Ok(found) => Ok(Some(found.bytes().await?)),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// Writes a file unless it exists, and returns what the file then holds.
    ///
    /// A write can land and still report failure, so only the content tells whose it is.
    pub async fn put_if_absent(&self, table: &TableName, file: &str, bytes: Bytes) -> Result<Bytes> {
        loop {
            match self
                .store(table)
                .put_opts(&self.path(table, file)?, bytes.clone().into(), PutMode::Create.into())
                .await
            {
                Ok(_) => return Ok(bytes),
                // S3 also says this while a rival write is under way, and that one may yet fail.
                Err(object_store::Error::AlreadyExists { .. } | object_store::Error::Precondition { .. }) => {
                    if let Some(found) = self.get(table, file).await? {
                        return Ok(found);
                    }
                    tokio::time::sleep(std::time::Duration::from_millis(50)).await;
                }
                Err(error) => return Err(error.into()),
            }
        }
    }

    pub async fn put(&self, table: &TableName, file: &str, payload: impl Into<PutPayload>) -> Result<()> {
        Ok(self.store(table).put(&self.path(table, file)?, payload.into()).await.map(drop)?)
    }

    pub async fn delete(&self, table: &TableName, file: &str) -> Result<()> {
        Ok(self.store(table).delete(&self.path(table, file)?).await?)
    }

    /// Tries what commits rest on, with a file that is then deleted.
    pub async fn takes_conditional_writes(&self, layer: Layer) -> Result<bool> {
        let place = self.place(layer);
        let path = place.path.clone().join(format!("_probe-{}", uuid::Uuid::new_v4()));
        let put = || place.store.put_opts(&path, PutPayload::from_static(b"probe"), PutMode::Create.into());
        put().await?;
        let second = put().await;
        place.store.delete(&path).await?;
        Ok(second.is_err())
    }

    /// Waits for the checkpoints that are being written in the background.
    pub async fn settle(&self) {
        self.0.upkeep.close();
        self.0.upkeep.wait().await;
    }

    pub fn url(&self, table: &TableName) -> Url {
        child_url(&self.place(table.layer).url, &table.name)
    }

    pub fn log_store(&self, table: &TableName) -> LogStoreRef {
        let prefixed = Arc::new(PrefixStore::new(self.store(table).clone(), self.folder(table)));
        default_logstore(prefixed, self.store(table).clone(), &self.url(table), &StorageConfig::default())
    }

    pub(crate) fn store(&self, table: &TableName) -> &Arc<dyn ObjectStore> {
        &self.place(table.layer).store
    }

    pub(crate) fn folder(&self, table: &TableName) -> Path {
        let place = self.place(table.layer);
        Path::parse(format!("{}/{}", place.path, table.name)).unwrap_or_else(|_| place.path.clone().join(&*table.name))
    }

    pub(crate) fn path(&self, table: &TableName, file: &str) -> Result<Path> {
        Ok(Path::parse(format!("{}/{file}", self.folder(table))).map_err(object_store::Error::from)?)
    }

    pub(crate) fn recent(&self) -> &Recent {
        &self.0.recent
    }

    pub(crate) fn in_background(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.0.upkeep.spawn(work);
    }

    fn place(&self, layer: Layer) -> &Place {
        &self.0.places[layer as usize]
    }
}

fn child_url(folder: &Url, name: &str) -> Url {
    let mut url = folder.clone();
    if let Ok(mut segments) = url.path_segments_mut() {
        segments.pop_if_empty().extend([name, ""]);
    }
    url
}

/// The store that holds a folder or S3 prefix, and that place's URL.
fn connect(config: &Config, location: &str, patience: Patience) -> Result<(Arc<dyn ObjectStore>, Url)> {
    let unusable =
        |cause: &dyn fmt::Display| LakeError::Location { url: location.to_owned(), cause: cause.to_string() };
    let (inner, disk, url, service): (Arc<dyn ObjectStore>, _, _, _) = if location.starts_with("s3://") {
        let url = Url::parse(location).map_err(|error| unusable(&error))?;
        deltalake::aws::register_handlers(None);
        let endpoint = ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"].iter().find_map(|name| std::env::var(name).ok());
        // Outages are waited out above the client, where they are logged.
        let mut options = vec![("max_retries", "1".to_owned())];
        options
            .extend(endpoint.iter().flat_map(|url| [("AWS_ENDPOINT_URL", url.clone()), ("aws_endpoint", url.clone())]));
        let store = logstore_for(&url, StorageConfig::parse_options(options)?)?.root_object_store(None);
        (
            store,
            None,
            url,
            format!("the lake at {location}{}", endpoint.map(|url| format!(" on {url}")).unwrap_or_default()),
        )
    } else {
        let folder = Url::parse(location)
            .ok()
            .and_then(|url| url.to_file_path().ok())
            .unwrap_or_else(|| config.resolve(location));
        let folder = std::path::absolute(folder).map_err(|error| unusable(&error))?;
        // Parsing again resolves any `..`, which object paths may not hold.
        let url = Url::from_directory_path(&folder).ok().and_then(|url| url.as_str().parse().ok());
        let disk = Arc::new(LocalFileSystem::new());
        (
            disk.clone(),
            Some(disk),
            url.ok_or_else(|| unusable(&"it is not a path"))?,
            format!("the lake at {}", folder.display()),
        )
    };
    Ok((Arc::new(Patient { inner, disk, service: service.into(), patience }), url))
}
