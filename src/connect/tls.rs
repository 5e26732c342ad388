//! TLS settings for connections to users' servers: which authorities are trusted, and how much is verified.

use std::sync::{Arc, LazyLock};

use rustls::{
    CertificateError, ClientConfig, ConfigBuilder, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    WantsVerifier,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor,
    },
    crypto::{self, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};

static SYSTEM_ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    if roots.is_empty() {
        tracing::warn!("the system has no CA certificates, so only a ca.crt is trusted; set SSL_CERT_FILE to add some");
    }
    Arc::new(roots)
});

/// How much of a server's certificate is checked. PostgreSQL's `sslmode` asks for each of these.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CertificateCheck {
    Nothing,
    Issuer,
    IssuerAndName,
}

/// A Secret's `ca.crt` cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("ca.crt does not hold certificates in PEM form")]
pub struct BadAuthority;

/// The certificates of a StepPolicy's Secret cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum BadCertificates {
    #[error(transparent)]
    Authority(#[from] BadAuthority),
    #[error("tls.crt does not hold certificates in PEM form")]
    Certificate,
    #[error("tls.key does not hold a private key in PEM form, without a passphrase")]
    Key,
    #[error("tls.crt and tls.key do not make a usable pair: {0}")]
    Pair(Error),
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but needs only a C compiler to build")]
fn provider() -> crypto::CryptoProvider {
    crypto::ring::default_provider()
}

/// Makes ring the process's default, for the clients that do not take a configuration from here.
pub fn install_provider() {
    _ = provider().install_default();
}

/// The trusted authorities: those of a `ca.crt` if there is one, and otherwise the system's.
pub fn roots(authority: Option<&str>) -> Result<Arc<RootCertStore>, BadAuthority> {
    let Some(pem) = authority else { return Ok(SYSTEM_ROOTS.clone()) };
    let mut roots = RootCertStore::empty();
    for certificate in CertificateDer::pem_slice_iter(pem.as_bytes()) {
        roots.add(certificate.map_err(|_| BadAuthority)?).map_err(|_| BadAuthority)?;
    }
    if roots.is_empty() { Err(BadAuthority) } else { Ok(Arc::new(roots)) }
}

fn config_builder() -> ConfigBuilder<ClientConfig, WantsVerifier> {
    let builder = ClientConfig::builder_with_provider(Arc::new(provider())).with_safe_default_protocol_versions();
    builder.expect("ring has the default versions of TLS")
}

/// The settings for a client that shows a certificate of its own. All three texts are in PEM form.
pub fn mutual_config(authority: Option<&str>, certificate: &str, key: &str) -> Result<ClientConfig, BadCertificates> {
    let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(certificate.as_bytes()).collect();
    let chain = chain.ok().filter(|chain| !chain.is_empty()).ok_or(BadCertificates::Certificate)?;
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).map_err(|_| BadCertificates::Key)?;
    let builder = config_builder().with_root_certificates(roots(authority)?);
    builder.with_client_auth_cert(chain, key).map_err(BadCertificates::Pair)
}

pub fn client_config(authority: Option<&str>, verify: CertificateCheck) -> Result<ClientConfig, BadAuthority> {
    let builder = config_builder();
    let roots = roots(authority)?;
    let roots = match verify {
        CertificateCheck::IssuerAndName => return Ok(builder.with_root_certificates(roots).with_no_client_auth()),
        CertificateCheck::Issuer => Some(roots),
        CertificateCheck::Nothing => None,
    };
    let verifier = AnyNameVerifier { roots, algorithms: provider().signature_verification_algorithms };
    Ok(builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier)).with_no_client_auth())
}

/// Accepts a certificate for any host name. PostgreSQL's weaker `sslmode`s need this, and rustls has no such verifier.
#[derive(Debug)]
struct AnyNameVerifier {
    /// The authorities that must have issued the certificate, or `None` if any issuer will do.
    roots: Option<Arc<RootCertStore>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for AnyNameVerifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer,
        chain: &[CertificateDer],
        _name: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if let Some(roots) = &self.roots {
            let own = ParsedCertificate::try_from(own).map_err(|_| CertificateError::BadEncoding)?;
            verify_server_cert_signed_by_trust_anchor(&own, roots, chain, now, self.algorithms.all)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, own, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, own, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
