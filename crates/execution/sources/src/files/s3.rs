//! Objects in a bucket. Requests are signed by `object_store` and sent by the mediated client. Its
//! own listing is not used, because one key that it cannot parse would fail the whole of it.

use std::io::Write;

use object_store::{
    aws::{AwsAuthorizer, AwsCredential},
    client::HttpRequestBody,
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::Deserialize;
use tenter_connector::Intake;
use tenter_core::{
    Error, ErrorName, Result,
    declaration::{Secret, Setting, SourceDeclaration},
};
use tenter_decode::Source;
use tenter_egress::{Allowlist, Client, Limits, Request, Response, Secrets};
use tenter_layout::Stop;
use url::Url;

use super::{Listed, Pattern, Place};
use crate::{Context, invalid};

const RANGE_BYTES: u64 = 16 << 20;

/// What a signature expects to be escaped.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const RESERVED_IN_PATH: &AsciiSet = &RESERVED.remove(b'/');

pub(super) struct Bucket {
    name: String,
    /// The endpoint and the bucket, with no final slash.
    url: String,
    region: String,
    pattern: Pattern,
    declared: SourceDeclaration,
    secrets: Secrets,
    client: Client,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Listing {
    is_truncated: bool,
    next_continuation_token: Option<String>,
    encoding_type: Option<String>,
    #[serde(default)]
    contents: Vec<Object>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Object {
    key: String,
    e_tag: String,
    size: u64,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Refusal {
    code: String,
}

impl Bucket {
    pub(super) fn new(glob: &str, declared: &SourceDeclaration, context: &Context) -> Result<Self> {
        let is_plain = |name: &str| {
            !name.is_empty()
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
        };
        let (name, glob) = glob
            .split_once('/')
            .filter(|(name, _)| is_plain(name))
            .ok_or_else(|| invalid("`files` is not like s3://bucket/folder/*.csv"))?;
        let region = declared
            .region
            .clone()
            .or_else(|| std::env::var("AWS_REGION").ok())
            .unwrap_or_else(|| "us-east-1".to_owned());
        let endpoint = declared
            .endpoint
            .clone()
            .unwrap_or_else(|| format!("https://s3.{region}.amazonaws.com"));
        let home = Url::parse(&endpoint)
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https") && is_plain(&region));
        let home = home.ok_or_else(|| {
            invalid("`endpoint` is not an http or https URL, or `region` is not a name")
        })?;
        let usual = Limits::default();
        let limits = Limits {
            timeout: declared.timeout.unwrap_or(usual.timeout),
            decompresses: false,
            ..usual
        };
        Ok(Self {
            name: name.to_owned(),
            url: format!("{}/{name}", home.as_str().trim_end_matches('/')),
            region,
            pattern: Pattern::new(glob)?,
            declared: declared.clone(),
            secrets: context.secrets.clone(),
            client: Client::new(
                Allowlist::new(&home, &[])?,
                limits,
                context.secrets.clone(),
                context.clock.clone(),
            ),
        })
    }

    /// The declared keys, or those in the usual variables, or none. No instance is ever asked.
    fn credential(&self) -> Result<Option<AwsCredential>> {
        let ambient = |name: &str| {
            std::env::var_os(name)
                .filter(|value| !value.is_empty())
                .map(|_| Setting::Secret(Secret::Env(name.to_owned())))
        };
        let SourceDeclaration { access_key, secret_key, session_token, .. } = self.declared.clone();
        let keys = match (access_key, secret_key) {
            (None, None) => (
                ambient("AWS_ACCESS_KEY_ID"),
                ambient("AWS_SECRET_ACCESS_KEY"),
                ambient("AWS_SESSION_TOKEN"),
            ),
            (access_key, secret_key) => (access_key, secret_key, session_token),
        };
        let (key_id, secret_key, token) = match keys {
            (None, None, _) => return Ok(None),
            (Some(key_id), Some(secret_key), token) => (key_id, secret_key, token),
            _ => return Err(invalid("an access key and a secret key go together")),
        };
        let token = token.map(|token| self.secrets.resolve(&token)).transpose()?;
        let credential = AwsCredential {
            key_id: self.secrets.resolve(&key_id)?,
            secret_key: self.secrets.resolve(&secret_key)?,
            token,
        };
        // The signer would panic on anything else.
        if !credential
            .token
            .iter()
            .chain([&credential.key_id])
            .all(|text| text.bytes().all(|byte| byte.is_ascii_graphic()))
        {
            return Err(ErrorName::SecretUnavailable
                .with("the access key or the session token has a character that none has"));
        }
        Ok(Some(credential))
    }

    fn get(&self, path_and_query: &str, headers: &[(&str, &str)], stop: &Stop) -> Result<Response> {
        let text = format!("{}{path_and_query}", self.url);
        let unaddressable = || {
            ErrorName::SourceRefused.with("no URL can name this key").with_hint("rename the object")
        };
        // A URL would resolve a name of `..` and so reach another key.
        let url =
            Url::parse(&text).ok().filter(|url| url.as_str() == text).ok_or_else(unaddressable)?;
        let unsigned = headers
            .iter()
            .fold(http::Request::get(text), |request, (name, value)| request.header(*name, *value));
        let mut signed = unsigned.body(HttpRequestBody::empty()).map_err(|_| unaddressable())?;
        if let Some(credential) = self.credential()? {
            AwsAuthorizer::new(&credential, "s3", &self.region).authorize(&mut signed, None);
        }
        let mut request = Request::get(url);
        let plain = |value: &http::HeaderValue| {
            Setting::Plain(String::from_utf8_lossy(value.as_bytes()).into_owned())
        };
        request.headers =
            signed.headers().iter().map(|(name, value)| (name.to_string(), plain(value))).collect();
        let response = self.client.send(&request, stop)?;
        // Only the code is told, since the rest of a refusal can quote the credentials.
        let code = || {
            quick_xml::de::from_reader::<_, Refusal>(&response.body[..])
                .ok()
                .map(|refusal| refusal.code)
        };
        match response.status.as_u16() {
            200..=299 => Ok(response),
            412 => Err(ErrorName::SourceUnavailable.with("the object changed while it was read")),
            404 if code().as_deref() == Some("NoSuchKey") => {
                Err(ErrorName::SourceUnavailable.with("the object has gone"))
            }
            _ => {
                let code = code().filter(|code| {
                    code.len() < 64 && code.bytes().all(|byte| byte.is_ascii_alphanumeric())
                });
                Err(ErrorName::SourceRefused.with(format!(
                    "the server answered {} {}",
                    response.status,
                    code.unwrap_or_default()
                )))
            }
        }
    }

    fn list_page(&self, token: Option<&str>, stop: &Stop) -> Result<Listing> {
        let token = token
            .map(|token| format!("continuation-token={}&", utf8_percent_encode(token, RESERVED)))
            .unwrap_or_default();
        let prefix = utf8_percent_encode(&self.pattern.folder, RESERVED);
        let response =
            self.get(&format!("?{token}encoding-type=url&list-type=2&prefix={prefix}"), &[], stop)?;
        quick_xml::de::from_reader(&response.body[..])
            .map_err(|_| ErrorName::SourceRefused.with("the answer is not a bucket's listing"))
    }
}

impl Place for Bucket {
    fn list(&self, intake: &dyn Intake) -> Result<Vec<Listed>> {
        let (mut files, mut token) = (Vec::new(), None);
        loop {
            let page = self
                .list_page(token.as_deref(), intake.stop())
                .map_err(|error| error.at(format_args!("s3://{}", self.name)))?;
            for Object { mut key, e_tag, size } in page.contents {
                if page.encoding_type.is_some() {
                    key =
                        percent_decode_str(&key.replace('+', " ")).decode_utf8_lossy().into_owned();
                }
                if !key.ends_with('/')
                    && key
                        .strip_prefix(&self.pattern.folder)
                        .is_some_and(|inside| self.pattern.matches(inside))
                {
                    files.push(Listed {
                        name: format!("s3://{}/{key}", self.name),
                        stamp: e_tag,
                        bytes: size,
                    });
                }
            }
            match page.next_continuation_token {
                _ if !page.is_truncated => break,
                Some(next) if token.as_ref() != Some(&next) => token = Some(next),
                _ => {
                    return Err(ErrorName::SourceRefused
                        .with(format!("s3://{}: the listing does not go on", self.name)));
                }
            }
        }
        files.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(files)
    }

    fn fetch(
        &self,
        file: &Listed,
        landed: Option<&str>,
        intake: &mut dyn Intake,
    ) -> Result<Option<(Source, String)>> {
        let digest = file.stamp.trim_matches('"');
        if landed == Some(digest) {
            return Ok(None);
        }
        let spooling = |cause| Error::from_io(&cause, &file.name);
        let path =
            utf8_percent_encode(&file.name["s3://".len() + self.name.len()..], RESERVED_IN_PATH)
                .to_string();
        let (mut copy, mut offset) = (tempfile::tempfile().map_err(spooling)?, 0);
        while offset < file.bytes {
            let end = file.bytes.min(offset + RANGE_BYTES);
            let headers =
                [("range", &*format!("bytes={offset}-{}", end - 1)), ("if-match", &file.stamp)];
            let piece = self
                .get(&path, &headers, intake.stop())
                .map_err(|error| error.at(&file.name))?
                .body;
            if piece.len() as u64 != end - offset {
                return Err(ErrorName::SourceRefused.with(format!(
                    "{}: the server gave other bytes than were asked for",
                    file.name
                )));
            }
            copy.write_all(&piece).map_err(spooling)?;
            offset = end;
        }
        Ok(Some((Source::of_file(&file.name, copy)?, digest.to_owned())))
    }
}
