//! The routes about the node and its domains.

use super::Api;
use super::access::Caller;
use super::failure::{Answered, Failure};
use super::request::{Correlation, InPath, InQuery};
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use serde::Deserialize;
use serde_json::json;
use starplane_codec::{Contract, quote};
use starplane_pipeline::domain::{Call, Reply, Request};
use std::sync::Arc;

pub(super) async fn about() -> Response {
    let version = env!("CARGO_PKG_VERSION");
    Json(
        json!({ "server": "starplane", "version": version, "doc_spec_version": Contract::VERSION }),
    )
    .into_response()
}

pub(super) async fn alive(Extension(Correlation(id)): Extension<Correlation>) -> Response {
    Json(json!({ "msg": "OK", "status": "info", "correlation_id": id })).into_response()
}

/// Anyone may ask, so it does not say what is wrong.
pub(super) async fn ready(
    State(api): State<Arc<Api>>,
    Extension(Correlation(id)): Extension<Correlation>,
) -> Answered {
    if api.stopping.is_cancelled() || !api.gateway.is_ready() {
        let message = "a required component is not running; `starplane status` says which";
        return Err(Failure::new(StatusCode::SERVICE_UNAVAILABLE, "unready", message));
    }
    Ok(Json(json!({ "msg": "ready", "status": "info", "correlation_id": id })).into_response())
}

pub(super) async fn node(caller: Caller) -> Answered {
    Ok(Json(caller.api.gateway.status_as(&caller.key).await?).into_response())
}

pub(super) async fn list(caller: Caller) -> Answered {
    Ok(Json(caller.api.gateway.status_as(&caller.key).await?.domains).into_response())
}

/// Which part and generation of a domain is meant.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Meant {
    subdomain: Option<String>,
    generation: Option<u64>,
}

async fn call(caller: &Caller, domain: String, meant: Meant, request: Request) -> Answered<Reply> {
    let name = meant.subdomain.map(|subdomain| format!("{domain}/{subdomain}")).unwrap_or(domain);
    let call = Call { name, generation: meant.generation, request };
    Ok(caller.api.gateway.call_as(&caller.key, call).await?)
}

pub(super) async fn status(
    caller: Caller,
    InPath(domain): InPath<String>,
    InQuery(meant): InQuery<Meant>,
) -> Answered {
    let reply = call(&caller, domain, meant, Request::Status).await?;
    Ok(Json(reply.into_status()?).into_response())
}

/// Defines routes whose answer is the domain's health.
macro_rules! lifecycle {
    ($($route:ident: $request:ident;)*) => {$(
        pub(super) async fn $route(
            caller: Caller,
            InPath(domain): InPath<String>,
            InQuery(meant): InQuery<Meant>,
        ) -> Answered {
            let reply = call(&caller, domain, meant, Request::$request).await?;
            Ok(Json(reply.into_health()?).into_response())
        }
    )*};
}

lifecycle! {
    health: Health;
    start: Start;
    stop: Stop;
    restart: Restart;
}

pub(super) async fn state(
    caller: Caller,
    InPath((domain, key)): InPath<(String, String)>,
    InQuery(meant): InQuery<Meant>,
) -> Answered {
    let request = Request::State { key: key.clone(), waits: false };
    let found = call(&caller, domain, meant, request).await?.into_states()?;
    if found.states.is_empty() && !found.behind {
        let message = format!("nothing that this key may see is remembered of {}", quote(&key));
        return Err(Failure::new(StatusCode::NOT_FOUND, "state_not_found", message));
    }
    Ok(Json(found).into_response())
}
