//! TLS settings for clients that keep their own connections.

use std::{
    path::Path,
    sync::{Arc, OnceLock},
};

use rustls::{
    ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    crypto::{self, CryptoProvider},
    pki_types::{CertificateDer, ServerName, UnixTime, pem::PemObject},
};
use tenter_core::{ErrorName, Result};

/// It trusts the system's certificates, which are read once.
pub fn of_the_system() -> Result<ClientConfig> {
    static SETTINGS: OnceLock<Result<ClientConfig>> = OnceLock::new();
    SETTINGS.get_or_init(|| settings(None, true)).clone()
}

pub fn settings(ca_file: Option<&Path>, verifies: bool) -> Result<ClientConfig> {
    #[expect(
        deprecated,
        reason = "it has no post-quantum key exchange, but the HTTP client links it already"
    )]
    let provider = Arc::new(crypto::ring::default_provider());
    let builder = ClientConfig::builder_with_provider(Arc::clone(&provider))
        .with_safe_default_protocol_versions();
    let builder = builder.map_err(|cause| ErrorName::Internal.with(cause.to_string()))?;
    if !verifies {
        return Ok(builder
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(AnyServer(provider)))
            .with_no_client_auth());
    }
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match ca_file {
        Some(path) => CertificateDer::pem_file_iter(path)
            .and_then(Iterator::collect::<Result<Vec<_>, _>>)
            .map_err(|cause| {
                ErrorName::FileUnavailable.with(format!("{}: {cause}", path.display()))
            })?,
        None => rustls_native_certs::load_native_certs().certs,
    });
    Ok(builder.with_root_certificates(roots).with_no_client_auth())
}

/// Postgres's `prefer` and `require` encrypt, and do not ask who is at the other end.
#[derive(Debug)]
struct AnyServer(Arc<CryptoProvider>);

type Verified<T> = Result<T, rustls::Error>;

impl ServerCertVerifier for AnyServer {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Verified<ServerCertVerified> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Verified<HandshakeSignatureValid> {
        crypto::verify_tls12_signature(
            message,
            certificate,
            signed,
            &self.0.signature_verification_algorithms,
        )
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Verified<HandshakeSignatureValid> {
        crypto::verify_tls13_signature(
            message,
            certificate,
            signed,
            &self.0.signature_verification_algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.signature_verification_algorithms.supported_schemes()
    }
}
