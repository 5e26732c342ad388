//! A certificate authority for one test, made with openssl.

use std::{fs, sync::Arc};

use rustls::{
    RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};
use tempfile::TempDir;
use tokio::process::Command;

pub struct Authority(TempDir);

impl Authority {
    pub async fn new() -> Self {
        let authority = Self(TempDir::new().unwrap());
        authority.sign("ca", "-addext basicConstraints=critical,CA:TRUE").await;
        authority
    }

    async fn sign(&self, name: &str, more: &str) {
        let arguments = format!(
            "req -x509 -config /dev/null -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 \
            -subj /CN={name} -keyout {name}.key -out {name}.crt {more}"
        );
        let output = Command::new("openssl").args(arguments.split(' ')).current_dir(&self.0).output().await.unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.0.path().join(file)).unwrap()
    }

    pub fn certificate(&self) -> String {
        self.read("ca.crt")
    }

    /// A new certificate for 127.0.0.1 and its key, in PEM form. A client can use them too.
    pub async fn issue(&self) -> (String, String) {
        self.sign("leaf", "-CA ca.crt -CAkey ca.key -addext subjectAltName=IP:127.0.0.1").await;
        (self.read("leaf.crt"), self.read("leaf.key"))
    }

    /// The settings of a server with a certificate from this authority. If `is_mutual`, each client needs one too.
    pub async fn server_config(&self, is_mutual: bool) -> ServerConfig {
        #[allow(deprecated, reason = "ring is the one provider that is built")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let parse = |pem: &str| CertificateDer::from_pem_slice(pem.as_bytes()).unwrap();
        let mut roots = RootCertStore::empty();
        roots.add(parse(&self.certificate())).unwrap();
        let clients = if is_mutual {
            WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build().unwrap()
        } else {
            WebPkiClientVerifier::no_client_auth()
        };
        let (certificate, key) = self.issue().await;
        let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).unwrap();
        let config = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
        config.with_client_cert_verifier(clients).with_single_cert(vec![parse(&certificate)], key).unwrap()
    }
}
