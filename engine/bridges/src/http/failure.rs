//! Errors, in the form and with the codes of a StarIntel server.

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};
use starplane_codec::Category;
use starplane_pipeline::domain::CallError;
use starplane_pipeline::{Answer, Refused};
use starplane_runtime::supervision::HandleError;
use starplane_runtime::{Overload, Stopped};

pub(super) type Answered<T = Response> = Result<T, Failure>;

/// A request that was not carried out. It becomes a body once its correlation ID is at hand.
#[derive(Clone, Debug)]
pub(super) struct Failure {
    pub status: StatusCode,
    pub code: &'static str,
    pub message: String,
    info: Option<Box<Value>>,
    retry_after_ms: Option<u64>,
}

impl Failure {
    pub fn new(status: StatusCode, code: &'static str, message: impl ToString) -> Self {
        Self { status, code, message: message.to_string(), info: None, retry_after_ms: None }
    }

    pub fn denied(message: impl ToString) -> Self {
        Self::new(StatusCode::FORBIDDEN, "access_denied", message)
    }

    /// The error names the node's files, so it goes to the log alone.
    pub fn internal(error: impl std::fmt::Display) -> Self {
        tracing::error!("{error}");
        let message = "the node could not read its own files; its log says why";
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "internal_error", message)
    }

    pub fn bad_query(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid_query_parameter", message)
    }

    pub fn with(self, info: Value) -> Self {
        Self { info: Some(info.into()), ..self }
    }

    /// The failure of a request whose records stand or fall together, if any was refused. Where
    /// there are several, a record's line is its number.
    pub fn of(answer: &Answer, is_several: bool) -> Option<Self> {
        let first =
            answer.refused.iter().min_by_key(|it| it.refusal.category == Category::Overloaded)?;
        let Refused { line, refusal, .. } = first;
        let (field, invalid) = (refusal.path.strip_prefix("$."), StatusCode::UNPROCESSABLE_ENTITY);
        let (status, code) = match (refusal.category, field) {
            (Category::Overloaded, _) => return answer.overload.as_ref().map(Self::from),
            (Category::InvalidJson, _) => (StatusCode::BAD_REQUEST, "malformed_json"),
            (Category::WrongType, _) if refusal.path == "$" => {
                (StatusCode::BAD_REQUEST, "json_object_required")
            }
            (Category::Forbidden, _) => (StatusCode::FORBIDDEN, "access_denied"),
            (Category::Conflict, _) => (StatusCode::CONFLICT, "conflict"),
            (Category::TooLarge, _) => (StatusCode::PAYLOAD_TOO_LARGE, "request_body_too_large"),
            (Category::InvalidConstant, Some("dtype")) => (invalid, "dtype_mismatch"),
            (Category::MissingRequiredField, Some("schema_version")) => {
                (invalid, "schema_version_required")
            }
            (Category::UnsupportedSpecVersion, _) => (invalid, "unsupported_schema_version"),
            (_, Some("_id" | "dataset" | "dtype")) => (invalid, "invalid_document"),
            _ => (invalid, "invalid_document_schema"),
        };
        let index = is_several.then(|| line - 1);
        let info = json!({ "field": field, "index": index, "error": refusal.category, "path": refusal.path });
        Some(Self::new(status, code, refusal).with(info))
    }

    /// Gives a response this status, and the headers that go with it.
    pub fn mark(&self, mut response: Response) -> Response {
        *response.status_mut() = self.status;
        let headers = response.headers_mut();
        if let Some(millis) = self.retry_after_ms {
            headers.insert(header::RETRY_AFTER, millis.div_ceil(1000).into());
        }
        if self.status == StatusCode::UNAUTHORIZED {
            headers.insert(
                header::WWW_AUTHENTICATE,
                HeaderValue::from_static(r#"Bearer realm="starintel""#),
            );
        }
        response
    }

    pub fn render(&self, correlation: &str) -> Response {
        let mut body = json!({
            "status": "error", "msg": self.message, "code": self.code,
            "correlation_id": correlation,
        });
        self.info.iter().for_each(|info| body["info"] = (**info).clone());
        self.mark(Json(body).into_response())
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.status, axum::Extension(self)).into_response()
    }
}

impl From<&Overload> for Failure {
    fn from(overload: &Overload) -> Self {
        let failure =
            Self::new(StatusCode::TOO_MANY_REQUESTS, "overloaded", overload).with(json!(overload));
        Self { retry_after_ms: Some(overload.retry_after_ms), ..failure }
    }
}

impl From<Stopped> for Failure {
    fn from(_: Stopped) -> Self {
        let message = "the node is stopping; send this again later, which stores nothing twice";
        Self {
            retry_after_ms: Some(1000),
            ..Self::new(StatusCode::SERVICE_UNAVAILABLE, "unavailable", message)
        }
    }
}

impl From<starplane_store::Error> for Failure {
    fn from(error: starplane_store::Error) -> Self {
        if Stopped::caused(&error) { Stopped.into() } else { Self::internal(error) }
    }
}

impl From<CallError> for Failure {
    fn from(error: CallError) -> Self {
        let (status, code) = match &error {
            CallError::Handle(HandleError::Overloaded(overload)) => return (&**overload).into(),
            CallError::NotFound(_) => (StatusCode::NOT_FOUND, "domain_not_found"),
            CallError::Handle(HandleError::Stale { .. }) => {
                (StatusCode::CONFLICT, "stale_component_handle")
            }
            CallError::Handle(HandleError::Forbidden { .. }) | CallError::Forbidden(_) => {
                (StatusCode::FORBIDDEN, "access_denied")
            }
            CallError::Handle(HandleError::Unavailable { .. }) | CallError::NoRoute(_) => {
                (StatusCode::SERVICE_UNAVAILABLE, "component_unavailable")
            }
            CallError::OutcomeUnknown(_)
            | CallError::DeadlineExceeded(_)
            | CallError::Protocol(_) => (StatusCode::SERVICE_UNAVAILABLE, "outcome_unknown"),
        };
        Self::new(status, code, error)
    }
}
