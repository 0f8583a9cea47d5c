//! The bulk routes of a StarIntel server. A job here is done before it is answered, and is
//! remembered only for the clients that ask after it.

use super::access::Caller;
use super::failure::{Answered, Failure};
use super::request::{InPath, JsonBody};
use axum::Json;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use starplane_codec::{Chunk, Form, Part, Refusal, Span};
use starplane_pipeline::Scope;
use starplane_pipeline::{Answer, Refused, Terms};
use starplane_runtime::lock;
use std::collections::VecDeque;
use std::sync::Mutex;

const DOCUMENTS_MAX: usize = 500;
/// Clients expect a job for more documents than this.
const INLINE_MAX: u64 = 10;
const JOBS_MAX: usize = 16_384;

struct Job {
    id: String,
    /// The ID of the key that sent it.
    sender: String,
    total: u64,
    failed: u64,
}

#[derive(Default)]
pub(super) struct Jobs(Mutex<VecDeque<Job>>);

pub(super) async fn create(caller: Caller, JsonBody(bytes): JsonBody) -> Answered {
    caller.require(Scope::Bulk).and(caller.require(Scope::Write))?;
    let chunk = Chunk { parts: parts_of(&bytes)?, bytes, files: vec![caller.origin().into()] };
    let total = chunk.parts.len() as u64;
    let answer =
        caller.api.gateway.submit(chunk, Terms { all_or_none: true, ..caller.terms() }).await?;
    let Answer { counts, refused, overload, .. } = &answer;
    // Only what the store itself refuses can stand beside what it took.
    if overload.is_some() || counts.read() < total || counts.rejected == total {
        Failure::of(&answer, true).map_or(Ok(()), Err)?;
    }
    let error = |Refused { line, refusal: Refusal { category, path, message }, .. }: &Refused| {
        let index = line - 1;
        json!({ "index": index, "error": category, "path": path, "message": message })
    };
    let (failed, errors): (_, Value) = (counts.refused(), refused.iter().map(error).collect());
    let mut body = json!({
        "total": total, "succeeded": total - failed, "failed": failed,
        "outcomes": counts, "errors": errors, "correlation_id": caller.correlation,
    });
    if total <= INLINE_MAX {
        return Ok(Json(body).into_response());
    }
    let (id, mut jobs) = (ulid::Ulid::new().to_string(), lock(&caller.api.jobs.0));
    (body["status"], body["job_id"]) = ("accepted".into(), id.clone().into());
    body["status_url"] = format!("/documents/bulk/{id}").into();
    if jobs.len() == JOBS_MAX {
        jobs.pop_front();
    }
    jobs.push_back(Job { id, sender: caller.key.id.clone(), total, failed });
    Ok((StatusCode::ACCEPTED, Json(body)).into_response())
}

/// The items of an array. Each has its number as its line.
fn parts_of(body: &[u8]) -> Answered<Vec<Part>> {
    let items: Vec<&RawValue> =
        serde_json::from_slice(body).map_err(|error| match error.is_data() {
            true => Failure::new(
                StatusCode::BAD_REQUEST,
                "json_array_required",
                "send a JSON array of documents",
            ),
            false => Failure::new(StatusCode::BAD_REQUEST, "malformed_json", error),
        })?;
    if items.len() > DOCUMENTS_MAX {
        let message = "send at most 500 documents at once, or any number to /api/v1/ingest";
        return Err(Failure::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            "bulk_document_limit_exceeded",
            message,
        ));
    }
    let part = |(line, item): (_, &RawValue)| {
        let start = body.element_offset(&item.get().as_bytes()[0]).expect("it is in the body");
        Part {
            file: 0,
            line,
            span: Span::new(start, start + item.get().len()),
            form: Form::Record { sound: false },
        }
    };
    Ok((1..).zip(items).map(part).collect())
}

pub(super) async fn job(caller: Caller, InPath(id): InPath<String>) -> Answered {
    caller.require(Scope::Bulk)?;
    let jobs = lock(&caller.api.jobs.0);
    let is_meant =
        |job: &&Job| job.id == id && (job.sender == caller.key.id || caller.key.has(Scope::Admin));
    let Some(&Job { total, failed, .. }) = jobs.iter().rfind(is_meant) else {
        let message =
            "no such job is remembered; a job is done and durable before its ID is given out";
        return Err(Failure::new(StatusCode::NOT_FOUND, "bulk_job_not_found", message));
    };
    let status = if failed == 0 { "completed" } else { "completed-with-errors" };
    let body = json!({
        "job_id": id, "status": status, "total": total, "succeeded": total - failed, "failed": failed,
        "correlation_id": caller.correlation,
    });
    Ok(Json(body).into_response())
}
