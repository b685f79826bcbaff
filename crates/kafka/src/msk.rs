//! Amazon MSK's IAM sign-in: a presigned request to connect, sent as an OAUTHBEARER token.

use std::ffi::CString;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SignatureLocation, SigningSettings, sign};
use base64::Engine;
use sluicebox_outage::{Failure, Patience, with_causes};
use tokio::sync::watch;
use url::Url;

use crate::KafkaError;

const LIFETIME: Duration = Duration::from_secs(900);
/// Often enough for credentials that the SDK renews shortly before they expire.
const RENEWAL: Duration = Duration::from_secs(120);

pub struct Token {
    pub text: CString,
    pub expires_ms: i64,
}

pub type Tokens = watch::Receiver<Token>;

/// Clients ask for a token from threads that cannot wait, so a fresh one is kept ready.
pub async fn tokens(region: &str, patience: Patience) -> Result<Tokens, KafkaError> {
    let aws = aws_config::from_env().region(aws_config::Region::new(region.to_owned())).load().await;
    let provider =
        aws.credentials_provider().ok_or_else(|| KafkaError::Client("there are no AWS credentials".into()))?;
    let region = region.to_owned();
    let fetch = move |patience: Patience| {
        let (provider, region) = (provider.clone(), region.clone());
        async move {
            let attempt =
                || async { provider.provide_credentials().await.map_err(|error| Failure::Outage(with_causes(&error))) };
            let credentials = patience.wait_for::<_, KafkaError, _>("the AWS credentials for MSK", attempt).await?;
            token(&region, credentials, SystemTime::now())
                .map_err(|cause| KafkaError::Settings(format!("msk_iam: {cause}")))
        }
    };
    let (renew, tokens) = watch::channel(fetch(patience).await?);
    tokio::spawn(async move {
        while tokio::time::timeout(RENEWAL, renew.closed()).await.is_err() {
            fetch(Patience::Forever).await.map(|token| renew.send(token)).ok();
        }
    });
    Ok(tokens)
}

fn token(region: &str, credentials: Credentials, now: SystemTime) -> Result<Token, Box<dyn std::error::Error>> {
    let mut url = Url::parse(&format!("https://kafka.{region}.amazonaws.com/?Action=kafka-cluster%3AConnect"))?;
    let expires = credentials.expiry().map_or(now + LIFETIME, |expiry| expiry.min(now + LIFETIME));
    let (identity, mut settings) = (credentials.into(), SigningSettings::default());
    (settings.signature_location, settings.expires_in) = (SignatureLocation::QueryParams, Some(LIFETIME));
    let parameters =
        aws_sigv4::sign::v4::SigningParams::builder().identity(&identity).region(region).name("kafka-cluster");
    let parameters = parameters.time(now).settings(settings).build()?.into();
    let request = SignableRequest::new("GET", url.to_string(), std::iter::empty(), SignableBody::Bytes(&[]))?;
    let (signature, _) = sign(request, &parameters)?.into_parts();
    url.query_pairs_mut()
        .extend_pairs(signature.params())
        .append_pair("User-Agent", concat!("sluicebox/", env!("CARGO_PKG_VERSION")));
    let text = CString::new(base64::prelude::BASE64_URL_SAFE_NO_PAD.encode(url.as_str()))?;
    Ok(Token { text, expires_ms: expires.duration_since(UNIX_EPOCH)?.as_millis() as i64 })
}
