//! TLS settings for connections to users' servers: which authorities are trusted, and how much is verified.

use std::sync::{Arc, LazyLock};

use rustls::{
    CertificateError, ClientConfig, ConfigBuilder, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    WantsVerifier,
    client::{
        WantsClientCert,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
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

/// The certificate that a client shows and its key, both in PEM form.
#[derive(Clone, Copy)]
pub struct ClientIdentity<'a> {
    pub certificate: &'a str,
    pub key: &'a str,
}

/// A Secret's `ca.crt` cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("ca.crt does not hold certificates in PEM form")]
pub struct BadAuthority;

/// The certificates of a Secret cannot be used.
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

/// The settings for a client that checks the server's name, and shows a certificate of its own.
pub fn mutual_config(authority: Option<&str>, certificate: &str, key: &str) -> Result<ClientConfig, BadCertificates> {
    config(authority, CertificateCheck::IssuerAndName, Some(ClientIdentity { certificate, key }))
}

pub fn client_config(authority: Option<&str>, check: CertificateCheck) -> Result<ClientConfig, BadAuthority> {
    Ok(trusting(authority, check)?.with_no_client_auth())
}

pub fn config(
    authority: Option<&str>,
    check: CertificateCheck,
    identity: Option<ClientIdentity>,
) -> Result<ClientConfig, BadCertificates> {
    let Some(ClientIdentity { certificate, key }) = identity else { return Ok(client_config(authority, check)?) };
    let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(certificate.as_bytes()).collect();
    let chain = chain.ok().filter(|chain| !chain.is_empty()).ok_or(BadCertificates::Certificate)?;
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).map_err(|_| BadCertificates::Key)?;
    trusting(authority, check)?
        .with_client_auth_cert(chain, key)
        .map_err(|error| BadCertificates::Pair(explain_version_1(error)))
}

fn trusting(
    authority: Option<&str>,
    check: CertificateCheck,
) -> Result<ConfigBuilder<ClientConfig, WantsClientCert>, BadAuthority> {
    let roots = roots(authority)?;
    if authority.is_none() && check == CertificateCheck::IssuerAndName {
        return Ok(config_builder().with_root_certificates(roots));
    }
    let given = CertificateDer::pem_slice_iter(authority.unwrap_or_default().as_bytes()).flatten().collect();
    let verifier = ServerVerifier { check, roots, given, algorithms: provider().signature_verification_algorithms };
    Ok(config_builder().dangerous().with_custom_certificate_verifier(Arc::new(verifier)))
}

/// Checks a server's certificate as OpenSSL would, where rustls's own verifier cannot. It can leave out the name or the
/// issuer, and accepts a self-signed certificate that is itself in `ca.crt`.
#[derive(Debug)]
struct ServerVerifier {
    check: CertificateCheck,
    roots: Arc<RootCertStore>,
    /// The certificates of `ca.crt`.
    given: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

/// `openssl req -x509` marks what it makes as an authority, which rustls does not let a server be. It has checked the
/// dates by the time that it finds this, and does not export the error's type.
fn is_only_an_authority(error: &Error) -> bool {
    matches!(error, Error::InvalidCertificate(CertificateError::Other(why)) if format!("{why:?}").contains("CaUsedAsEndEntity"))
}

/// `openssl x509 -req` makes certificates of version 1 unless it is given an extension, and rustls cannot read those.
fn explain_version_1(error: Error) -> Error {
    if format!("{error:?}").contains("UnsupportedCertVersion") {
        return Error::General("a certificate is of X.509 version 1; issue it again, with a subjectAltName".to_owned());
    }
    error
}

impl ServerCertVerifier for ServerVerifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.check == CertificateCheck::Nothing {
            return Ok(ServerCertVerified::assertion());
        }
        let parsed = ParsedCertificate::try_from(own).map_err(explain_version_1)?;
        match verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, chain, now, self.algorithms.all) {
            Err(error) if is_only_an_authority(&error) => {
                if !self.given.iter().any(|given| given.as_ref() == own.as_ref()) {
                    return Err(CertificateError::UnknownIssuer.into());
                }
            }
            verified => verified?,
        }
        if self.check == CertificateCheck::IssuerAndName {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, own, signed, &self.algorithms).map_err(explain_version_1)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, own, signed, &self.algorithms).map_err(explain_version_1)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
