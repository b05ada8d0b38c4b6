//! The conformance suite of token format 1.
#![allow(clippy::unwrap_used)]

use biscuit_auth::{Biscuit, BlockBuilder, KeyPair, PrivateKey, UnverifiedBiscuit};
use tenter_core::{ErrorName, Result, Timestamp, ports::Entropy};
use tenter_token::{Issuer, TrustedIssuers, Verifier};

const FROZEN_KEY: &str = "ed25519/8a88e3dd7409f195fd52db2d3cba5d72ca6709bf1d94121bf3748801b40f6f5c";
const FROZEN_TOKEN: &str = "tk1.EooBCiAKB3N1YmplY3QYAyIJCgcIgAgSAhgHIggKBggEEgIYDRIkCAASIKf236-POLibqM5km1lPkeTQH9xX-clJPfQ7XlCpmHNnGkAuwQMVAlO2mlnTuOtggn-sByzGJD-UgINMQmEZPixF9Tzbu6rjuu-XvswEr764U8cSXwwUGdkRk_DZy0b6sIgGIiIKIGNjY2NjY2NjY2NjY2NjY2NjY2NjY2NjY2NjY2NjY2Nj";

struct Repeated(u8);

impl Entropy for Repeated {
    fn fill(&self, bytes: &mut [u8]) -> Result<()> {
        bytes.fill(self.0);
        Ok(())
    }
}

fn issuer(seed: u8) -> Issuer {
    Issuer::generate(&Repeated(seed)).unwrap()
}

fn verifier(seed: u8) -> Verifier {
    Verifier::new(&TrustedIssuers::only(issuer(seed).public_key()))
}

fn owner(seed: u8) -> String {
    issuer(seed).mint_owner(&Repeated(99)).unwrap()
}

fn now() -> Timestamp {
    "2026-06-01".parse().unwrap()
}

fn verdict(token: &str) -> Result<String, ErrorName> {
    let admitted = verifier(1).admit(token, now());
    admitted.map(|admission| admission.subject().to_owned()).map_err(|error| error.name())
}

fn signed(facts: &str) -> String {
    let key = KeyPair::from(&issuer(1).secret().parse::<PrivateKey>().unwrap());
    let token = Biscuit::builder().code(facts).unwrap().build(&key).unwrap();
    format!("tk1.{}", token.to_base64().unwrap())
}

fn appended(token: &str, code: &str) -> String {
    let token = UnverifiedBiscuit::from_base64(&token[4..]).unwrap();
    let longer = token.append(BlockBuilder::new().code(code).unwrap()).unwrap();
    format!("tk1.{}", longer.to_base64().unwrap())
}

#[test]
fn a_frozen_token_is_still_minted_and_admitted() {
    assert_eq!((issuer(1).public_key().as_str(), owner(1).as_str()), (FROZEN_KEY, FROZEN_TOKEN));
    assert_eq!(verdict(&format!("{FROZEN_TOKEN}\n")).unwrap(), "owner");
}

#[test]
fn an_issuer_survives_being_saved() {
    assert_eq!(Issuer::from_secret(&issuer(1).secret()).unwrap().public_key(), FROZEN_KEY);
}

#[test]
fn absent_foreign_and_newer_tokens_are_told_apart() {
    assert_eq!(verdict(" "), Err(ErrorName::TokenAbsent));
    assert_eq!(verdict("hello"), Err(ErrorName::TokenInvalid));
    assert_eq!(verdict(&owner(2)), Err(ErrorName::TokenInvalid));
    assert_eq!(verdict(&owner(1).replace("tk1.", "tk2.")), Err(ErrorName::FormatNewer));
}

#[test]
fn an_altered_token_is_refused() {
    let token = owner(1);
    for place in (8..token.len() - 4).step_by(7) {
        let mut altered = token.clone();
        altered.replace_range(place..=place, if &token[place..=place] == "g" { "A" } else { "g" });
        assert_eq!(verdict(&altered), Err(ErrorName::TokenInvalid), "at {place}");
    }
}

#[test]
fn a_holder_can_add_checks_but_not_rights_or_a_name() {
    let until = |day: &str| format!("check if time($t), $t < {day}T00:00:00Z;");
    assert_eq!(verdict(&appended(&owner(1), &until("2026-06-02"))).unwrap(), "owner");
    assert!(verdict(&appended(&owner(1), &until("2026-05-31"))).is_err());
    assert!(verdict(&appended(&owner(1), "check if unknown_rule(true);")).is_err());
    assert_eq!(verdict(&appended(&owner(1), r#"subject("other");"#)).unwrap(), "owner");
    assert!(verdict(&appended(&signed(r#"subject("guest");"#), r#"right("admin");"#)).is_err());
    assert!(verdict(&signed(r#"right("admin");"#)).is_err());
}

#[test]
fn an_admission_holds_only_where_its_issuer_is_trusted() {
    let admission = verifier(2).admit(&owner(2), now()).unwrap();
    assert!(verifier(2).check(&admission).is_ok());
    assert_eq!(verifier(1).check(&admission).unwrap_err().name(), ErrorName::TokenInvalid);
}
