//! The routes by which people ask things of the domains.

use super::access::Caller;
use super::failure::{Answered, Failure};
use super::request::{InPath, InQuery, JsonBody};
use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use starplane_domains::inquiry::{Declined, Inquiry, Watched};

impl From<Declined> for Failure {
    fn from(declined: Declined) -> Self {
        match declined {
            Declined::Invalid(why) => {
                Self::new(StatusCode::UNPROCESSABLE_ENTITY, "invalid_request", why)
            }
            Declined::NotFound(why) => Self::new(StatusCode::NOT_FOUND, "not_found", why),
            Declined::Conflict(why) => Self::new(StatusCode::CONFLICT, "conflict", why),
            Declined::Unavailable(why) => {
                Self::new(StatusCode::SERVICE_UNAVAILABLE, "service_unavailable", why)
            }
            Declined::Call(error) => error.into(),
        }
    }
}

impl JsonBody {
    pub(super) fn read<T: DeserializeOwned>(&self) -> Answered<T> {
        serde_json::from_slice(&self.0)
            .map_err(|error| Failure::new(StatusCode::BAD_REQUEST, "malformed_json", error))
    }
}

impl Caller {
    async fn ask(&self, inquiry: Inquiry) -> Answered<Value> {
        Ok(inquiry.answer(&self.api.gateway, &self.key.grant).await?)
    }

    /// For an inquiry about a list of one.
    async fn inquire_of_one(&self, inquiry: Inquiry) -> Answered {
        Ok(Json(self.ask(inquiry).await?[0].take()).into_response())
    }

    pub(super) async fn inquire(&self, inquiry: Inquiry) -> Answered {
        Ok(Json(self.ask(inquiry).await?).into_response())
    }
}

pub(super) async fn add_finding(
    caller: Caller,
    InPath(program): InPath<String>,
    body: JsonBody,
) -> Answered {
    caller.inquire(Inquiry::AddFinding { program, entry: body.read()? }).await
}

pub(super) async fn findings(caller: Caller, InPath(program): InPath<String>) -> Answered {
    caller.inquire(Inquiry::ListFindings { program }).await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Change {
    state: String,
    note: Option<String>,
}

pub(super) async fn move_finding(
    caller: Caller,
    InPath(id): InPath<String>,
    body: JsonBody,
) -> Answered {
    let Change { state, note } = body.read()?;
    caller.inquire(Inquiry::MoveFinding { id, state, note }).await
}

pub(super) async fn report(caller: Caller, InPath(id): InPath<String>) -> Answered {
    let text =
        caller.ask(Inquiry::ReportFinding { id }).await?.as_str().unwrap_or_default().to_owned();
    Ok(([(header::CONTENT_TYPE, "text/markdown; charset=utf-8")], text).into_response())
}

pub(super) async fn indicator(caller: Caller, InQuery(watched): InQuery<Watched>) -> Answered {
    caller.inquire_of_one(Inquiry::Indicators(vec![watched])).await
}

pub(super) async fn watch(caller: Caller, body: JsonBody) -> Answered {
    caller.inquire_of_one(Inquiry::Watch { indicators: vec![body.read()?], ignores: false }).await
}

pub(super) async fn ignore(caller: Caller, InQuery(watched): InQuery<Watched>) -> Answered {
    caller.inquire_of_one(Inquiry::Watch { indicators: vec![watched], ignores: true }).await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Within {
    dataset: Option<String>,
}

pub(super) async fn timeline(
    caller: Caller,
    InPath(case): InPath<String>,
    InQuery(Within { dataset }): InQuery<Within>,
) -> Answered {
    caller.inquire(Inquiry::Timeline { case, dataset }).await
}

pub(super) async fn review_queue(
    caller: Caller,
    InQuery(Within { dataset }): InQuery<Within>,
) -> Answered {
    caller.inquire(Inquiry::ReviewQueue { dataset }).await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Decision {
    approve: bool,
    revision: Option<u64>,
    note: Option<String>,
}

pub(super) async fn decide(caller: Caller, InPath(id): InPath<String>, body: JsonBody) -> Answered {
    let Decision { approve: approves, revision, note } = body.read()?;
    caller.inquire(Inquiry::Decide { id, revision, approves, note }).await
}
