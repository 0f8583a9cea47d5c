//! Following a node: its documents as they are committed, and its events.

use super::access::Caller;
use super::failure::{Answered, Failure};
use super::request::InQuery;
use super::stream::{NDJSON, push_line};
use axum::body::Body;
use axum::response::IntoResponse;
use futures_util::stream::{StreamExt, try_unfold, unfold};
use starplane_codec::quote;
use starplane_pipeline::Scope;
use starplane_store::Logged;
use std::convert::Infallible;
use std::io;
use std::sync::Arc;

const EVENTS_MAX: usize = 1024;

/// Pairs of a field and a value. Something must have one of the values of each field that is named.
struct Filter(Vec<(String, String)>);

impl Filter {
    fn new(pairs: Vec<(String, String)>, fields: &[&str], caller: &Caller) -> Answered<Self> {
        let plan = caller.api.gateway.plan();
        for (field, value) in &pairs {
            let problem = match &**field {
                field if !fields.contains(&field) => {
                    format!("{} is not a filter; choose from {}", quote(field), fields.join(", "))
                }
                "dtype" if plan.contract().dtype(value).is_none() => {
                    format!("{} is not a dtype; `starplane schema` lists them", quote(value))
                }
                "domain" if plan.domains.iter().all(|it| it.name != *value) => {
                    format!("{} is not an enabled domain", quote(value))
                }
                _ => continue,
            };
            return Err(Failure::bad_query(problem));
        }
        Ok(Self(pairs))
    }

    fn admits(&self, field: &str, value: Option<&str>) -> bool {
        let mut wanted = self.0.iter().filter(|pair| pair.0 == field).peekable();
        wanted.peek().is_none() || wanted.any(|pair| Some(&*pair.1) == value)
    }
}

struct Tail {
    caller: Caller,
    filter: Filter,
}

impl Tail {
    fn shows(&self, logged: &Logged) -> bool {
        let (plan, dataset, dtype) =
            (self.caller.api.gateway.plan(), logged.dataset(), logged.dtype());
        let domain = plan.route_by_name(&dataset, &dtype).and_then(|route| plan.domain_of(route));
        logged.label.kind.is_document()
            && self.filter.admits("dataset", Some(&dataset))
            && self.filter.admits("dtype", Some(&dtype))
            && self.filter.admits("domain", domain)
    }

    /// The next lines from `position` on, and where to go on from.
    async fn next(&self, position: u64) -> Answered<(Vec<u8>, u64)> {
        let (Caller { api, key, .. }, mut lines) = (&self.caller, Vec::new());
        let page = api.gateway.page(position, key, |logged| self.shows(logged)).await?;
        self.caller.check()?;
        api.gateway.audit().page_read(&key.name, &page)?;
        for (logged, _) in page.records() {
            lines.extend_from_slice(logged.body);
            lines.push(b'\n');
        }
        Ok((lines, page.end))
    }
}

pub(super) async fn documents(
    caller: Caller,
    InQuery(pairs): InQuery<Vec<(String, String)>>,
) -> Answered {
    caller.require(Scope::Read)?;
    let filter = Filter::new(pairs, &["dataset", "dtype", "domain"], &caller)?;
    let (start, stopping) =
        (caller.api.gateway.store().committed().get(), caller.api.stopping.clone());
    let lines = try_unfold((Arc::new(Tail { caller, filter }), start), async |(tail, position)| {
        let (lines, end) =
            tail.next(position).await.map_err(|failure| io::Error::other(failure.message))?;
        Ok::<_, io::Error>(Some((lines, (tail, end))))
    });
    Ok((NDJSON, Body::from_stream(lines.take_until(stopping.cancelled_owned()))).into_response())
}

pub(super) async fn events(
    caller: Caller,
    InQuery(pairs): InQuery<Vec<(String, String)>>,
) -> Answered {
    caller.require(Scope::Status)?;
    let filter = Filter::new(pairs, &["domain"], &caller)?;
    let (events, stopping) =
        (caller.api.gateway.events().subscribe(EVENTS_MAX), caller.api.stopping.clone());
    let lines = unfold((caller, filter, events), async |(caller, filter, events)| {
        let (event, mut line) = (Arc::unwrap_or_clone(events.recv().await?), Vec::new());
        caller.check().ok()?;
        let shown =
            event.shown_to(&caller.key).filter(|it| filter.admits("domain", it.domain.as_deref()));
        shown.iter().for_each(|event| push_line(&mut line, event));
        Some((Ok::<_, Infallible>(line), (caller, filter, events)))
    });
    Ok((NDJSON, Body::from_stream(lines.take_until(stopping.cancelled_owned()))).into_response())
}
