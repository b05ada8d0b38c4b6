//! Records from a JSON API.

mod json;
mod paging;

use std::{cmp::Ordering, time::Duration};

use paging::Pager;
use serde_json::Value;
use tenter_connector::{Intake, Source};
use tenter_core::{
    ErrorName, Result,
    declaration::{Setting, SourceDeclaration},
};
use tenter_decode::ReadOptions;
use tenter_egress::{Allowlist, Client, Limits, Request};
use tenter_layout::Stop;
use url::Url;

use crate::{
    Context, invalid,
    sweep::{Promises, Standing, Sweep},
};

pub(crate) struct Http {
    url: Url,
    declared: SourceDeclaration,
    options: ReadOptions,
    client: Client,
}

impl Http {
    pub(crate) fn new(url: &str, declared: &SourceDeclaration, context: Context) -> Result<Self> {
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| {
            invalid("`http` is not an http or https URL; a secret part goes in `params`")
        })?;
        let usual = Limits::default();
        let limits = Limits {
            timeout: declared.timeout.unwrap_or(usual.timeout),
            spacing: declared
                .requests_per_second
                .map_or(usual.spacing, |rate| Duration::from_secs(1).div_f64(rate)),
            ..usual
        };
        let allowed = Allowlist::new(&url, declared.hosts.as_deref().unwrap_or_default())?;
        let client = Client::new(allowed, limits, context.secrets, context.clock);
        Ok(Self { url, declared: declared.clone(), options: context.options, client })
    }

    fn first_request(&self, start: &Value) -> Request {
        let mut request = Request::get(self.url.clone());
        request.headers.push(("accept".to_owned(), Setting::Plain("application/json".to_owned())));
        request.headers.extend(self.declared.headers.clone().into_iter().flatten());
        request.params.extend(self.declared.params.clone().into_iter().flatten());
        request.bearer.clone_from(&self.declared.token);
        if let (Some(name), Some(start)) = (&self.declared.cursor_param, start.as_str()) {
            paging::set_param(&mut request.url, name, start);
        }
        request
    }

    /// `None` for a record from before the watermark.
    fn standing(&self, record: &str, sweep: &Sweep<'_>) -> Result<Option<Standing>> {
        let Some(field) = &self.declared.cursor else { return Ok(Some(Standing::NO_CURSOR)) };
        let found = if field.starts_with('/') {
            json::at(record, field)
        } else {
            json::member(record, field)
        };
        let value = found.and_then(json::scalar).ok_or_else(|| sweep.no_value())?;
        let against = |other: &Value| {
            other.as_str().map_or(Ordering::Greater, |other| json::compare(&value, other))
        };
        let (since_start, rank) = (against(sweep.start()), against(sweep.top()));
        if since_start == Ordering::Less && sweep.top() == sweep.start() {
            return Ok(None);
        }
        if rank == Ordering::Less && self.declared.sorted == Some(true) {
            return Err(ErrorName::CursorInvalid
                .with(format!("the records do not come in the order of {field:?}"))
                .with_hint("ask the server to sort them, oldest first, or remove `sorted`"));
        }
        Ok((since_start != Ordering::Less).then(|| Standing {
            is_at_start: since_start == Ordering::Equal,
            rank,
            value: value.into(),
        }))
    }

    /// Pushes one page's records, and says whether `request` now asks for another.
    fn read_page(
        &self,
        request: &mut Request,
        pager: &mut Pager<'_>,
        sweep: &mut Sweep<'_>,
        stop: &Stop,
    ) -> Result<bool> {
        let response = self.client.send(request, stop)?;
        if !response.status.is_success() {
            return Err(
                ErrorName::SourceRefused.with(format!("the server answered {}", response.status))
            );
        }
        let body = std::str::from_utf8(&response.body)
            .map_err(|_| ErrorName::SourceRefused.with("the answer is not UTF-8"))?;
        let body = if response.status.as_u16() == 204 {
            None
        } else {
            Some(body.trim_start_matches('\u{feff}'))
        };
        let records = body
            .map(|body| json::records(body, self.declared.records.as_deref()))
            .transpose()?
            .unwrap_or_default();
        let has_next =
            pager.advance(&mut request.url, &response, body.unwrap_or_default(), &records)?;
        for record in records {
            self.standing(record, sweep)?
                .map(|standing| sweep.push(record, standing))
                .transpose()?;
        }
        Ok(has_next)
    }
}

impl Source for Http {
    fn read(&self, intake: &mut dyn Intake) -> Result<()> {
        // A server may take the cursor to mean "after", and then does not send the ties again.
        let promises = Promises {
            is_sorted: self.declared.sorted == Some(true),
            is_complete: self.declared.cursor.is_none(),
        };
        let stop = intake.stop().clone();
        let mut sweep = Sweep::new(intake, &self.declared, &self.options, promises)?;
        let mut request = self.first_request(sweep.start());
        let mut pager = Pager::start(self.declared.paging.as_ref(), &mut request.url);
        let place = &self.url[..url::Position::AfterPath];
        for page in 1u64.. {
            let read = self.read_page(&mut request, &mut pager, &mut sweep, &stop);
            if !read.map_err(|error| error.at(format_args!("{place}, page {page}")))? {
                break;
            }
        }
        sweep.land()
    }
}
