//! Opens a connection, with TLS as libpq understands `sslmode`.

use std::{error::Error as _, sync::Arc, time::Duration};

use rustls::{
    ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    crypto::{self, CryptoProvider},
    pki_types::{CertificateDer, ServerName, UnixTime, pem::PemObject},
};
use tenter_core::{Error, ErrorName, Result};
use tokio_postgres::{Client, Config, config::SslMode};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::Postgres;
use crate::invalid;

const CONNECT_PATIENCE: Duration = Duration::from_secs(30);

/// The client library knows only `require`, and leaves verifying to us.
const VERIFYING_MODES: [&str; 2] = ["sslmode=verify-full", "sslmode=verify-ca"];

pub(super) async fn connect(source: &Postgres) -> Result<Client> {
    let (secrets, declared) = (&source.context.secrets, &source.declared);
    let url = secrets.resolve(&source.url)?;
    let verifies =
        declared.ca_file.is_some() || VERIFYING_MODES.iter().any(|mode| url.contains(mode));
    let url = VERIFYING_MODES.iter().fold(url, |url, mode| url.replace(mode, "sslmode=require"));
    // The parser's own message can quote a piece of the password.
    let mut config: Config = url.parse().map_err(|_| {
        invalid("`postgres` is not a connection string that this build knows")
            .with_hint("write postgres://user@host:5432/database; certificates go in `ca_file`")
    })?;
    if let Some(password) = &declared.password {
        config.password(secrets.resolve(password)?);
    }
    if config.get_application_name().is_none() {
        config.application_name("tenter");
    }
    if verifies {
        config.ssl_mode(SslMode::Require);
    }
    let connecting = config.connect(MakeRustlsConnect::new(tls(source, verifies)?));
    let connected = tokio::time::timeout(
        declared.timeout.unwrap_or(CONNECT_PATIENCE).min(CONNECT_PATIENCE),
        connecting,
    )
    .await;
    let (client, connection) = connected
        .map_err(|_| ErrorName::SourceUnavailable.with("Postgres did not answer in time"))?
        .map_err(named)?;
    tokio::spawn(connection);
    Ok(client)
}

fn tls(source: &Postgres, verifies: bool) -> Result<ClientConfig> {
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
    roots.add_parsable_certificates(match &source.declared.ca_file {
        Some(path) => CertificateDer::pem_file_iter(source.context.secrets.directory.join(path))
            .and_then(Iterator::collect::<Result<Vec<_>, _>>)
            .map_err(|cause| ErrorName::FileUnavailable.with(format!("{path}: {cause}")))?,
        None => rustls_native_certs::load_native_certs().certs,
    });
    Ok(builder.with_root_certificates(roots).with_no_client_auth())
}

/// `prefer` and `require` encrypt, and do not ask who is at the other end.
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

pub(super) fn named(cause: tokio_postgres::Error) -> Error {
    let (message, may_pass) = match (cause.as_db_error(), cause.source()) {
        // A lost connection, a conflict, a lack of resources, a held lock, or an operator's doing.
        (Some(refusal), _) => (
            refusal.message().to_owned(),
            ["08", "40", "53", "55P03", "57", "58"]
                .iter()
                .any(|class| refusal.code().code().starts_with(class)),
        ),
        (None, Some(inner)) => {
            let kind = inner.downcast_ref::<std::io::Error>().map(std::io::Error::kind);
            (
                format!("{cause}: {inner}"),
                kind.is_some_and(|kind| kind != std::io::ErrorKind::InvalidData),
            )
        }
        (None, None) => (cause.to_string(), cause.is_closed()),
    };
    (if may_pass { ErrorName::SourceUnavailable } else { ErrorName::SourceRefused })
        .with(format!("Postgres: {message}"))
}
