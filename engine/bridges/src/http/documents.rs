//! The routes for one document.

use super::access::Caller;
use super::failure::{Answered, Failure};
use super::request::{InPath, JsonBody, text};
use axum::Json;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use bytes::Bytes;
use serde::Serialize;
use serde_json::json;
use serde_json::value::RawValue;
use starplane_codec::{Category, Chunk, Form, Part, Refusal, Span, json, quote};
use starplane_pipeline::Scope;
use starplane_pipeline::{Answer, Counts, Screen, Terms};
use starplane_runtime::{Slot, Stopped};
use starplane_store::{Guard, Intent, Kind, Outcome, Record};
use std::collections::HashMap;
use std::sync::Arc;
use tokio::sync::Mutex;

/// An update is tried again when another sender has changed the document meanwhile.
const ATTEMPTS_MAX: u32 = 8;
const IMMUTABLE: [&str; 5] = ["_id", "dtype", "schema_version", "dataset", "date_added"];
const JSON: [(header::HeaderName, &str); 1] = [(header::CONTENT_TYPE, "application/json")];

/// Updates of one document take turns, so that they do not race each other. There is a lock for
/// each slot.
pub(super) struct Updates(Vec<Mutex<()>>);

impl Default for Updates {
    fn default() -> Self {
        Self((0..Slot::COUNT).map(|_| Mutex::default()).collect())
    }
}

async fn submit_one(caller: &Caller, bytes: Bytes, terms: Terms) -> Result<Answer, Stopped> {
    let part = Part {
        file: 0,
        line: 1,
        span: Span::new(0, bytes.len()),
        form: Form::Record { sound: false },
    };
    caller
        .api
        .gateway
        .submit(Chunk { bytes, files: vec![caller.origin().into()], parts: vec![part] }, terms)
        .await
}

fn outcome(counts: Counts, when_new: &'static str) -> &'static str {
    match counts {
        Counts { accepted: 1, .. } => when_new,
        Counts { updated: 1, .. } => "updated",
        _ => "duplicate",
    }
}

fn absent(id: &str) -> Failure {
    Failure::new(
        StatusCode::NOT_FOUND,
        "document_not_found",
        format!("no document that this key may see has the ID {}", quote(id)),
    )
}

pub(super) async fn create(
    caller: Caller,
    InPath(mut path): InPath<HashMap<String, String>>,
    JsonBody(body): JsonBody,
) -> Answered {
    caller.require(Scope::Write)?;
    let (mut terms, screen) = (caller.terms(), caller.screen());
    if let Some(named) = path.remove("dtype") {
        let dtype = caller.api.gateway.plan().contract().dtype(&named);
        let problem = format!("the path says {}; make it the document's dtype", quote(&named));
        let matching: Screen =
            Arc::new(move |document, route| match Some(document.dtype) == dtype {
                true => screen(document, route),
                false => Err(Refusal::new(Category::InvalidConstant, "$.dtype", &*problem)),
            });
        terms.screen = Some(matching);
    }
    let answer = submit_one(&caller, body.clone(), terms).await?;
    Failure::of(&answer, false).map_or(Ok(()), Err)?;
    Ok((JSON, [("x-outcome", outcome(answer.counts, "accepted"))], body).into_response())
}

pub(super) async fn read(caller: Caller, InPath(id): InPath<String>) -> Answered {
    caller.require(Scope::Read)?;
    Ok((JSON, caller.find(&id).await?.ok_or_else(|| absent(&id))?.body).into_response())
}

pub(super) async fn delete(caller: Caller, InPath(id): InPath<String>) -> Answered {
    caller.require(Scope::Delete)?;
    caller.find(&id).await?.ok_or_else(|| absent(&id))?;
    let store = caller.api.gateway.store();
    let mut batch = store.batch(Bytes::new(), Vec::new());
    batch.delete(&id, 0);
    let mut batch = batch.finish();
    batch.guard = Some(caller.guard());
    if store.submit(batch).await?.await.map_err(Stopped::from)?.outcomes == [Outcome::Denied] {
        return Err(absent(&id));
    }
    let message = format!("{} is deleted", quote(&id));
    Ok(Json(json!({ "status": "success", "msg": message, "correlation_id": caller.correlation }))
        .into_response())
}

#[derive(Serialize)]
struct Updated<'a> {
    status: &'static str,
    attempts: u32,
    reason: Option<&'static str>,
    /// Only for a key that may read it.
    document: Option<&'a RawValue>,
}

pub(super) async fn update(
    caller: Caller,
    InPath(id): InPath<String>,
    headers: HeaderMap,
    JsonBody(body): JsonBody,
) -> Answered {
    caller.require(Scope::Write)?;
    let is_create_only = match text(&headers, "if-none-match") {
        Some("*") | None => headers.contains_key(header::IF_NONE_MATCH),
        Some(_) => {
            return Err(Failure::new(
                StatusCode::BAD_REQUEST,
                "invalid_precondition",
                "`If-None-Match` can only be `*`",
            ));
        }
    };
    let (patch, gateway) = (check_patch(&caller, &body)?, &caller.api.gateway);
    let is_reclassified = ["handling.sensitive", "handling.visibility"]
        .iter()
        .any(|it| json::find(patch, it).is_some());
    let _turn = caller.api.updates.0[Slot::of_key(id.as_bytes()).index()].lock().await;
    for attempts in 1..=ATTEMPTS_MAX {
        let stored = gateway.store().get(&id).await?;
        // One that is out of reach is as good as absent, until the store refuses to replace it.
        let is_open = match &stored {
            Some(record) => record.is_unowned() || caller.reaches(record).await?,
            None => true,
        };
        let current = stored.as_ref().filter(|record| is_open && record.label.kind.is_document());
        if is_create_only && current.is_some_and(|it| it.label.kind != Kind::Placeholder) {
            let message = format!("{} exists", quote(&id));
            return Err(Failure::new(StatusCode::PRECONDITION_FAILED, "document_exists", message));
        }
        let merged = Bytes::from(merge(&id, current, patch)?);
        // A document may be restricted for what it derives from, and only a word on that lifts it.
        let restricted = match current {
            Some(record) if !is_reclassified => gateway.is_restricted(record).await?,
            _ => false,
        };
        let is_unchanged: Guard = Arc::new(move |now, _| {
            is_open && stored.as_ref().is_some_and(|then| then.is_same(now))
        });
        let terms = Terms {
            intent: Intent::Replace,
            restricted,
            guard: Some(is_unchanged),
            ..caller.terms()
        };
        let answer = submit_one(&caller, merged.clone(), terms).await?;
        let has_lost = |it: &Refusal| it.category == Category::Forbidden && it.path == "$._id";
        if is_open && answer.refused.iter().any(|refused| has_lost(&refused.refusal)) {
            continue;
        }
        Failure::of(&answer, false).map_or(Ok(()), Err)?;
        let document = serde_json::from_slice(&merged).ok().filter(|_| caller.key.has(Scope::Read));
        let status = outcome(answer.counts, "created");
        return Ok(Json(Updated { status, attempts, reason: None, document }).into_response());
    }
    let message = "other senders kept changing the document, and nothing was stored; try again";
    Err(Failure::new(StatusCode::CONFLICT, "conflict_exhausted", message))
}

fn check_patch<'a>(caller: &Caller, body: &'a [u8]) -> Answered<&'a [u8]> {
    let value = serde_json::from_slice::<&RawValue>(body);
    let patch = value
        .map_err(|it| Failure::new(StatusCode::BAD_REQUEST, "malformed_json", it))?
        .get()
        .as_bytes();
    let depth_max = caller.api.gateway.plan().limits.depth_max;
    let message =
        format!("send a JSON object of sound Unicode text, at most {depth_max} levels deep");
    let is_object = json::is_object(patch, depth_max).then_some(patch);
    is_object.ok_or_else(|| Failure::new(StatusCode::BAD_REQUEST, "json_object_required", message))
}

/// The document that a patch makes of the current one, if it changes nothing that must stay.
fn merge(id: &str, current: Option<&Record>, patch: &[u8]) -> Answered<Vec<u8>> {
    let (bare, mut merged) = (json!({ "_id": id }).to_string(), Vec::new());
    let base = current.map_or(bare.as_bytes(), |record| &record.body);
    json::merge(base, patch, &mut merged);
    // A placeholder's date is only that of a mention.
    let is_placeholder = current.is_some_and(|record| record.label.kind == Kind::Placeholder);
    let is_changed = |field: &&str| {
        let [before, after] = [base, patch].map(|it| json::find(it, field));
        before.zip(after).is_some_and(|(before, after)| {
            after[0] != b'"' || json::decode(before) != json::decode(after)
        })
    };
    match IMMUTABLE.into_iter().filter(|&it| !is_placeholder || it != "date_added").find(is_changed)
    {
        None => Ok(merged),
        Some(field) => {
            let message = format!("`{field}` cannot change; leave it out of the update");
            Err(Failure::new(StatusCode::UNPROCESSABLE_ENTITY, "invalid_document_update", message)
                .with(json!({ "field": field })))
        }
    }
}
