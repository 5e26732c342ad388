//! Buckets on real S3 servers.

use std::{collections::BTreeMap, process::Stdio};

use aws_sdk_s3::{
    Client,
    config::{BehaviorVersion, Credentials, Region, RequestChecksumCalculation},
};
use aws_smithy_http_client::tls::{Provider, TlsContext, TrustStore, rustls_provider::CryptoMode};
use futures::{StreamExt, stream};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::{Child, Command};

use super::{eventually, server};

pub struct S3 {
    pub url: String,
    _own: Option<(Child, TempDir)>,
}

impl S3 {
    pub fn minio() -> Self {
        Self { url: server("S3_URL"), _own: None }
    }

    /// It keeps keys that MinIO refuses, and has archival storage.
    pub fn moto() -> Self {
        Self { url: server("MOTO_URL"), _own: None }
    }

    /// A MinIO of the test's own, behind TLS, with more variables.
    pub fn private_minio(variables: &[(&str, &str)]) -> Self {
        let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let (folder, mut command) = (TempDir::new().unwrap(), Command::new("minio"));
        command
            .args(["server", "--certs-dir", &server("TLS"), "--address", &format!("127.0.0.1:{port}")])
            .arg(folder.path());
        command.envs([
            ("MINIO_ROOT_USER", "redrive"),
            ("MINIO_ROOT_PASSWORD", &server("S3_SECRET")),
            ("MINIO_UPDATE", "off"),
            ("MINIO_BROWSER", "off"),
        ]);
        let process = command
            .envs(variables.iter().copied())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        Self { url: format!("https://localhost:{port}"), _own: Some((process, folder)) }
    }

    pub fn authority() -> String {
        std::fs::read_to_string(format!("{}/ca.crt", server("TLS"))).unwrap()
    }

    /// The data of a Secret that opens any of these servers.
    pub fn keys() -> Value {
        json!({"AWS_ACCESS_KEY_ID": "redrive", "AWS_SECRET_ACCESS_KEY": server("S3_SECRET")})
    }

    pub fn client(url: &str) -> Client {
        let tls = TlsContext::builder()
            .with_trust_store(TrustStore::empty().with_pem_certificate(Self::authority()))
            .build()
            .unwrap();
        let config = aws_sdk_s3::Config::builder()
            .behavior_version(BehaviorVersion::latest())
            .http_client(
                aws_smithy_http_client::Builder::new()
                    .tls_provider(Provider::Rustls(CryptoMode::Ring))
                    .tls_context(tls)
                    .build_https(),
            )
            .credentials_provider(Credentials::new("redrive", server("S3_SECRET"), None, None, "test"))
            .request_checksum_calculation(RequestChecksumCalculation::WhenRequired)
            .region(Region::new("us-east-1"))
            .endpoint_url(url)
            .force_path_style(true);
        Client::from_conf(config.build())
    }

    /// A client for the queues of moto.
    pub fn sqs(&self) -> aws_sdk_sqs::Client {
        let config = aws_sdk_sqs::Config::builder()
            .behavior_version(BehaviorVersion::latest())
            .http_client(aws_smithy_http_client::Builder::new().build_http())
            .credentials_provider(Credentials::new("redrive", server("S3_SECRET"), None, None, "test"))
            .region(Region::new("us-east-1"))
            .endpoint_url(&self.url);
        aws_sdk_sqs::Client::from_conf(config.build())
    }

    pub async fn bucket(self, name: &str) -> Bucket {
        let client = Self::client(&self.url);
        eventually(async || client.create_bucket().bucket(name).send().await).await;
        Bucket { server: self, client, name: name.to_owned() }
    }
}

pub struct Bucket {
    pub server: S3,
    pub client: Client,
    pub name: String,
}

impl Bucket {
    /// Gives the ETag.
    pub async fn put(&self, key: &str, bytes: impl Into<Vec<u8>>) -> String {
        self.put_with(key, bytes, BTreeMap::new()).await
    }

    pub async fn put_with(
        &self,
        key: &str,
        bytes: impl Into<Vec<u8>>,
        user_metadata: BTreeMap<String, String>,
    ) -> String {
        let put = self
            .client
            .put_object()
            .bucket(&self.name)
            .key(key)
            .set_metadata(Some(user_metadata.into_iter().collect()));
        put.body(bytes.into().into()).send().await.unwrap().e_tag.unwrap().trim_matches('"').to_owned()
    }

    /// Uploads `000000`, `000001` and so on.
    pub async fn fill(&self, numbers: std::ops::Range<usize>) {
        stream::iter(numbers)
            .for_each_concurrent(16, async |number| _ = self.put(&format!("{number:06}"), "x").await)
            .await;
    }

    pub async fn delete(&self, key: &str) {
        self.client.delete_object().bucket(&self.name).key(key).send().await.unwrap();
    }
}
