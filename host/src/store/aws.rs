//! The region, endpoint and credentials for S3, found as Amazon's own tools find them.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use aws_config::environment::EnvironmentVariableRegionProvider;
use aws_config::meta::region::RegionProviderChain;
use aws_config::profile::ProfileFileRegionProvider;
use aws_credential_types::Credentials;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use aws_smithy_http_client::tls::Provider;
use aws_smithy_http_client::tls::rustls_provider::CryptoMode;
use object_store::CredentialProvider;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey, AwsCredential};
use tokio::sync::Mutex;
use veilql_protocol::with_causes;

/// Credentials are renewed this long before they expire.
const MARGIN: Duration = Duration::from_secs(300);

/// Also gives the endpoint, unless it is Amazon's. No server is asked yet.
pub(super) async fn configured() -> (AmazonS3Builder, Option<String>) {
    // The usual chain would wait for an EC2 instance's metadata, on every other machine too.
    let region = RegionProviderChain::first_try(EnvironmentVariableRegionProvider::new())
        .or_else(ProfileFileRegionProvider::new())
        .or_else("us-east-1");
    let http = aws_smithy_http_client::Builder::new()
        .tls_provider(Provider::Rustls(CryptoMode::Ring))
        .build_https();
    let config = aws_config::from_env().region(region).http_client(http).load().await;

    let mut s3 = AmazonS3Builder::from_env();
    let keys = [AmazonS3ConfigKey::S3Endpoint, AmazonS3ConfigKey::Endpoint];
    let endpoint = keys.iter().find_map(|key| s3.get_config_value(key));
    let endpoint = endpoint.or_else(|| config.endpoint_url().map(str::to_owned));
    s3 = endpoint.iter().fold(s3, AmazonS3Builder::with_endpoint);
    s3 =
        config.region().map(ToString::to_string).into_iter().fold(s3, AmazonS3Builder::with_region);
    if let Some(chain) = config.credentials_provider() {
        s3 = s3.with_credentials(Arc::new(CachedChain { chain, last: Mutex::default() }));
    }
    (s3, endpoint)
}

/// The SDK caches credentials only for its own clients.
#[derive(Debug)]
struct CachedChain {
    chain: SharedCredentialsProvider,
    last: Mutex<Option<Credentials>>,
}

#[async_trait]
impl CredentialProvider for CachedChain {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let mut last = self.last.lock().await;
        let lasts =
            |it: &Credentials| it.expiry().is_none_or(|end| end > SystemTime::now() + MARGIN);
        let credentials = match last.take().filter(lasts) {
            Some(credentials) => credentials,
            None => self.chain.provide_credentials().await.map_err(|error| {
                object_store::Error::Generic { store: "S3", source: with_causes(&error).into() }
            })?,
        };
        let credentials = last.insert(credentials);
        Ok(Arc::new(AwsCredential {
            key_id: credentials.access_key_id().to_owned(),
            secret_key: credentials.secret_access_key().to_owned(),
            token: credentials.session_token().map(str::to_owned),
        }))
    }
}
