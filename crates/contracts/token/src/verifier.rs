use std::time::{Duration, UNIX_EPOCH};

use biscuit_auth::{AuthorizerLimits, Biscuit, PublicKey, macros::authorizer};
use serde::{Deserialize, Serialize};
use tenter_core::{Error, ErrorName, FORMAT_VERSION, Result, Timestamp, codec::Document};

use crate::TOKEN_FORMAT_VERSION;

const MAX_TOKEN_BYTES: usize = 64 << 10;

/// Biscuit's default of a millisecond refuses good tokens on a busy machine. Its limits on facts
/// and iterations still bound the work.
const MAX_CHECK_TIME: Duration = Duration::from_secs(5);

/// Proof that a token was verified. Every function that returns stored rows takes one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Admission {
    subject: String,
    issuer: PublicKey,
}

impl Admission {
    /// Who the token was issued to.
    pub fn subject(&self) -> &str {
        &self.subject
    }
}

/// The public keys whose tokens a store accepts. They are kept in the store.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TrustedIssuers {
    pub format_version: u32,
    pub keys: Vec<String>,
}

impl TrustedIssuers {
    pub fn only(public_key: String) -> Self {
        Self { format_version: FORMAT_VERSION, keys: vec![public_key] }
    }
}

impl Document for TrustedIssuers {
    const KIND: Option<&'static str> = Some("issuers");

    fn fault(&self) -> Option<String> {
        let usable = self.keys.iter().all(|key| key.parse::<PublicKey>().is_ok());
        (self.keys.is_empty() || !usable).then(|| "a public key is missing or malformed".to_owned())
    }
}

/// Turns tokens into admissions, for one store.
#[derive(Debug)]
pub struct Verifier {
    keys: Vec<PublicKey>,
}

impl Verifier {
    pub fn new(issuers: &TrustedIssuers) -> Self {
        Self { keys: issuers.keys.iter().filter_map(|key| key.parse().ok()).collect() }
    }

    pub fn admit(&self, token: &str, now: Timestamp) -> Result<Admission> {
        let body = body_of(token.trim())?;
        let signed = |key: &PublicKey| Some((*key, Biscuit::from_base64(body, key).ok()?));
        let (issuer, biscuit) = (self.keys.iter().find_map(signed))
            .ok_or_else(|| invalid("it was altered, or this store's owner did not sign it"))?;

        let now = UNIX_EPOCH + now.since(Timestamp::from_micros(0));
        let limits = AuthorizerLimits { max_time: MAX_CHECK_TIME, ..AuthorizerLimits::default() };
        let subjects: Vec<(String,)> = authorizer!(r#"time({now}); allow if right("admin");"#)
            .set_limits(limits)
            .build(&biscuit)
            .and_then(|mut authorizer| {
                authorizer.authorize()?;
                authorizer.query("named($subject) <- subject($subject)")
            })
            .map_err(|_| invalid("it grants nothing, has expired, or fails one of its checks"))?;
        match <[_; 1]>::try_from(subjects) {
            Ok([(subject,)]) => Ok(Admission { subject, issuer }),
            Err(_) => Err(invalid("it does not name one subject")),
        }
    }

    /// Anyone can make a key and verify their own token with it, so a store checks that an
    /// admission came from a key that it trusts.
    pub fn check(&self, admission: &Admission) -> Result<()> {
        if self.keys.contains(&admission.issuer) {
            Ok(())
        } else {
            Err(invalid("it was admitted by another store"))
        }
    }
}

fn body_of(token: &str) -> Result<&str> {
    if token.is_empty() {
        return Err(ErrorName::TokenAbsent.with("the token is empty"));
    }
    let parts = token.strip_prefix("tk").and_then(|rest| rest.split_once('.'));
    match parts.and_then(|(format, body)| Some((format.parse().ok()?, body))) {
        Some((TOKEN_FORMAT_VERSION, body)) if body.len() <= MAX_TOKEN_BYTES => Ok(body),
        Some((newer, _)) if newer > TOKEN_FORMAT_VERSION => {
            Err(ErrorName::FormatNewer.with(format!("the token is in format {newer}")))
        }
        _ => Err(invalid("it is not a Tenter token")),
    }
}

fn invalid(why: &str) -> Error {
    ErrorName::TokenInvalid.with(format!("the token is refused: {why}"))
}
