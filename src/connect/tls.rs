//! TLS settings for connections to users' servers.

use std::sync::{Arc, LazyLock};

use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{self, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, ServerName, UnixTime, pem::PemObject},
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
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Verify {
    Nothing,
    Issuer,
    IssuerAndName,
}

#[derive(Debug, thiserror::Error)]
#[error("ca.crt does not hold certificates in PEM form")]
pub struct BadAuthority;

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but needs only a C compiler to build")]
fn provider() -> crypto::CryptoProvider {
    crypto::ring::default_provider()
}

/// For the clients that take the process's default.
pub fn install_provider() {
    _ = provider().install_default();
}

/// The certificates of a `ca.crt`, which take the place of the system's.
pub fn roots(authority: Option<&str>) -> Result<Arc<RootCertStore>, BadAuthority> {
    let Some(pem) = authority else { return Ok(SYSTEM_ROOTS.clone()) };
    let mut roots = RootCertStore::empty();
    for certificate in CertificateDer::pem_slice_iter(pem.as_bytes()) {
        roots.add(certificate.map_err(|_| BadAuthority)?).map_err(|_| BadAuthority)?;
    }
    if roots.is_empty() { Err(BadAuthority) } else { Ok(Arc::new(roots)) }
}

pub fn client_config(authority: Option<&str>, verify: Verify) -> Result<ClientConfig, BadAuthority> {
    let algorithms = provider().signature_verification_algorithms;
    let builder = ClientConfig::builder_with_provider(Arc::new(provider())).with_safe_default_protocol_versions();
    let builder = builder.expect("ring has the default versions of TLS");
    let verifier = Verifier { roots: roots(authority)?, verify, algorithms };
    Ok(builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier)).with_no_client_auth())
}

#[derive(Debug)]
struct Verifier {
    roots: Arc<RootCertStore>,
    verify: Verify,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.verify >= Verify::Issuer {
            let own = ParsedCertificate::try_from(own).map_err(|_| CertificateError::BadEncoding)?;
            verify_server_cert_signed_by_trust_anchor(&own, &self.roots, chain, now, self.algorithms.all)?;
            if self.verify == Verify::IssuerAndName {
                verify_server_name(&own, name)?;
            }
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
