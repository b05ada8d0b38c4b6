//! Trades keys for a role's, with STS's `AssumeRole`.

use http::Method;
use serde::Deserialize;
use tenter_core::{ErrorName, Result, declaration::S3Settings};
use tenter_egress::Secrets;

use crate::{AwsCredential, Endpoint, Request, escape, parse_xml, variable};

pub(crate) struct Role {
    sts: Endpoint,
    form: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Answer {
    assume_role_result: Assumed,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Assumed {
    credentials: Keys,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Keys {
    access_key_id: String,
    secret_access_key: String,
    session_token: String,
}

impl Role {
    /// A server other than AWS is its own token service.
    pub(crate) fn declared(
        settings: &S3Settings,
        secrets: &Secrets,
        region: &str,
        server: Option<&str>,
    ) -> Result<Option<Self>> {
        let Some(arn) = &settings.role else { return Ok(None) };
        let url = (settings.sts_endpoint.as_ref().map(|url| secrets.resolve(url)).transpose()?)
            .or_else(|| variable(&["AWS_ENDPOINT_URL_STS"]))
            .or(server.map(str::to_owned))
            .unwrap_or_else(|| format!("https://sts.{region}.amazonaws.com"));
        let mut form = format!(
            "Action=AssumeRole&Version=2011-06-15&DurationSeconds=3600&RoleSessionName=tenter&RoleArn={}",
            escape(arn)
        );
        if let Some(id) = &settings.external_id {
            form += &format!("&ExternalId={}", escape(&secrets.resolve(id)?));
        }
        Ok(Some(Self { sts: Endpoint::new(&url, "sts", region)?, form }))
    }

    pub(crate) fn assume(&self, own: &AwsCredential) -> Result<AwsCredential> {
        let request = Request::new(Method::POST, "/".to_owned())
            .header("content-type", "application/x-www-form-urlencoded");
        let failed = |name: ErrorName, why| {
            name.with(format!("cannot assume the role at {}: {why}", self.sts.url))
        };
        let reply = self
            .sts
            .send(&request.body(self.form.clone()), own)?
            .map_err(|lost| failed(ErrorName::StoreUnavailable, lost.reason))?;
        let name = if reply.status.is_server_error() {
            ErrorName::StoreUnavailable
        } else {
            ErrorName::CredentialRefused
        };
        let answer: Answer = parse_xml(&reply.body).ok_or_else(|| failed(name, reply.verdict()))?;
        let Keys { access_key_id, secret_access_key, session_token } =
            answer.assume_role_result.credentials;
        Ok(AwsCredential {
            key_id: access_key_id,
            secret_key: secret_access_key,
            token: Some(session_token),
        })
    }
}
