//! No request gets past here without a token that verifies.

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    http::header,
    middleware::Next,
    response::{IntoResponse, Response},
};
use tenter::{Admission, Error, ErrorName, Result, Store};

use super::{Failure, Shared};
use crate::service::{self, Service, blocking};

const FACES_REQUIRED: &str = "tenter-require";

/// Who asks, and the project as it stood when they did.
#[derive(Clone)]
pub(crate) struct Caller {
    pub(crate) store: Store,
    pub(crate) admission: Admission,
}

pub(super) async fn admit(State(service): Shared, mut request: Request, next: Next) -> Response {
    let (response, is_admin) =
        match caller_of(&service, request.headers(), request.uri().path()).await {
            Ok(caller) => {
                let is_admin = caller.admission.is_admin();
                request.extensions_mut().insert(caller);
                (next.run(request).await, is_admin)
            }
            Err(error) => (Failure(error).into_response(), false),
        };
    match response.extensions().get::<Error>().filter(|_| response.status().is_server_error()) {
        Some(error) => Failure(service.for_caller(error.clone(), is_admin)).into_response(),
        None => response,
    }
}

async fn caller_of(
    service: &Arc<Service>,
    headers: &header::HeaderMap,
    path: &str,
) -> Result<Caller> {
    let sent =
        headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let Some((_, token)) = sent.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) else {
        return Err(ErrorName::TokenAbsent
            .with("the request has no token")
            .with_hint("send Authorization: Bearer TOKEN"));
    };
    let (service, token) = (Arc::clone(service), token.to_owned());
    let admit = move |_| {
        let store = service.project.current();
        Ok(Caller { admission: store.admit_audited(&token)?, store })
    };
    let caller = blocking(None, admit).await?;

    let required = headers
        .get_all(FACES_REQUIRED)
        .iter()
        .map(|faces| String::from_utf8_lossy(faces.as_bytes()).replace(',', " "));
    service::require(&Vec::from_iter(
        required.collect::<Vec<_>>().join(" ").split_whitespace().map(str::to_owned),
    ))?;
    match path.strip_prefix("/stores/").and_then(|rest| rest.split('/').next()) {
        None | Some("default") => Ok(caller),
        Some(_) => Err(ErrorName::StoreAbsent
            .with("there is no such store")
            .with_hint("the project's own store is `default`")),
    }
}
