use biscuit_auth::{Algorithm, KeyPair, PrivateKey, datalog::SymbolTable, macros::biscuit};
use tenter_core::{Error, ErrorName, Result, ports::Entropy};

use crate::TOKEN_FORMAT_VERSION;

/// The private key that signs a store's tokens.
pub struct Issuer(KeyPair);

impl Issuer {
    pub fn generate(entropy: &dyn Entropy) -> Result<Self> {
        new_key_pair(entropy).map(Self)
    }

    /// Reads what [`Issuer::secret`] wrote.
    pub fn from_secret(secret: &str) -> Result<Self> {
        // The parser's own message could quote the key.
        let key: PrivateKey = (secret.trim().parse())
            .map_err(|_| ErrorName::TokenInvalid.with("the issuer's key is malformed"))?;
        Ok(Self(KeyPair::from(&key)))
    }

    pub fn secret(&self) -> String {
        self.0.private().to_prefixed_string()
    }

    pub fn public_key(&self) -> String {
        self.0.public().to_string()
    }

    /// A token that may do everything, and never expires.
    pub fn mint_owner(&self, entropy: &dyn Entropy) -> Result<String> {
        let token = biscuit!(r#"subject("owner"); right("admin");"#)
            .build_with_key_pair(&self.0, SymbolTable::default(), &new_key_pair(entropy)?)
            .and_then(|token| token.to_base64())
            .map_err(cannot_sign)?;
        Ok(format!("tk{TOKEN_FORMAT_VERSION}.{token}"))
    }
}

fn new_key_pair(entropy: &dyn Entropy) -> Result<KeyPair> {
    let mut seed = [0; 32];
    entropy.fill(&mut seed)?;
    KeyPair::from_bytes(&seed, Algorithm::Ed25519.into()).map_err(cannot_sign)
}

fn cannot_sign(cause: impl std::fmt::Display) -> Error {
    ErrorName::Internal.with(format!("cannot sign a token: {cause}"))
}
