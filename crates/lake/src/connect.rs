//! From a location in the config to the store that holds it.

use std::fmt;
use std::sync::Arc;

use deltalake::logstore::{StorageConfig, logstore_for};
use object_store::ObjectStore;
use object_store::local::LocalFileSystem;
use sluicebox_config::Config;
use sluicebox_outage::Patience;
use url::Url;

use crate::store::Patient;
use crate::{LakeError, Result};

/// The store that holds a folder or S3 prefix, and that place's URL.
pub fn connect(config: &Config, location: &str, patience: Patience) -> Result<(Arc<dyn ObjectStore>, Url)> {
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
        if let Some(key) = &config.lake.sse_kms_key {
            options.extend([("aws_server_side_encryption", "aws:kms".to_owned()), ("aws_sse_kms_key_id", key.clone())]);
        }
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
