//! The HTTP API. `docs/http.md` describes each route.
//!
//! A success status means that what the answer says is durable.

mod access;
mod bulk;
mod documents;
mod domains;
mod failure;
mod inquiries;
mod metrics;
mod owner;
mod request;
mod server;
mod services;
mod stream;
mod tail;

pub use server::{Server, ServerError};
pub(crate) use services::body_of;

use crate::keys::Keys;
use axum::routing::{get, post};
use axum::{Router, middleware};
use starplane_pipeline::Gateway;
use std::net::SocketAddr;
use std::sync::Arc;
use tokio_util::sync::CancellationToken;
use tower_http::decompression::RequestDecompressionLayer;

/// What every route may use.
struct Api {
    gateway: Gateway,
    keys: Keys,
    listen: Option<SocketAddr>,
    /// Cancelled when the node begins to stop.
    stopping: CancellationToken,
    jobs: bulk::Jobs,
    updates: documents::Updates,
    large_records: stream::LargeRecords,
    questions: services::Turns,
    traffic: metrics::Traffic,
}

/// Who is at the other end of a listener.
#[derive(Clone, Copy, PartialEq)]
enum Door {
    /// Anyone, who must show a key.
    Public,
    /// The data directory's owner.
    OwnerControl,
    OwnerData,
}

fn router(api: &Arc<Api>, door: Door) -> Router {
    let mut routes = control_routes();
    if door != Door::OwnerControl {
        routes = routes.merge(data_routes());
    }
    if door != Door::Public {
        routes =
            routes.route("/owner/hello", get(owner::hello)).route("/owner/call", post(owner::call));
    }
    if door == Door::OwnerData {
        routes = routes
            .route("/owner/ingest", post(owner::ingest))
            .route("/owner/import", post(owner::import))
            .route("/owner/inquire", post(owner::inquire))
            .route("/owner/ask", post(services::ask))
            .route("/owner/chore", post(owner::chore));
    }
    routes
        .fallback(request::no_route)
        .method_not_allowed_fallback(request::no_route)
        .layer(middleware::from_fn_with_state((api.clone(), door), request::surround))
        .with_state(api.clone())
}

fn control_routes() -> Router<Arc<Api>> {
    Router::new()
        .route("/", get(domains::about))
        .route("/health", get(domains::alive))
        .route("/ready", get(domains::ready))
        .route("/metrics", get(metrics::serve))
        .route("/api/v1/status", get(domains::node))
        .route("/api/v1/domains", get(domains::list))
        .route("/api/v1/domains/{domain}", get(domains::status))
        .route("/api/v1/domains/{domain}/health", get(domains::health))
        .route("/api/v1/domains/{domain}/start", post(domains::start))
        .route("/api/v1/domains/{domain}/stop", post(domains::stop))
        .route("/api/v1/domains/{domain}/restart", post(domains::restart))
        .route("/api/v1/domains/{domain}/state/{*key}", get(domains::state))
}

fn data_routes() -> Router<Arc<Api>> {
    let document = get(documents::read).put(documents::update).delete(documents::delete);
    Router::new()
        .route("/new/document/{dtype}", post(documents::create))
        .route("/api/v1/documents", post(documents::create))
        .route("/document/{id}", document.clone())
        .route("/api/v1/documents/{id}", document)
        .route("/documents/bulk", post(bulk::create))
        .route("/api/v1/documents/bulk", post(bulk::create))
        .route("/documents/bulk/{job}", get(bulk::job))
        .route(
            "/api/v1/ingest",
            post(stream::ingest)
                .layer(RequestDecompressionLayer::new().pass_through_unaccepted(true)),
        )
        .route(
            "/api/v1/programs/{program}/findings",
            get(inquiries::findings).post(inquiries::add_finding),
        )
        .route("/api/v1/findings/{id}/state", post(inquiries::move_finding))
        .route("/api/v1/findings/{id}/report", get(inquiries::report))
        .route(
            "/api/v1/watchlist",
            get(inquiries::indicator).post(inquiries::watch).delete(inquiries::ignore),
        )
        .route("/api/v1/cases/{case}/timeline", get(inquiries::timeline))
        .route("/api/v1/reviews", get(inquiries::review_queue))
        .route("/api/v1/reviews/{id}", post(inquiries::decide))
        .route("/search", get(services::search))
        .route("/api/v1/documents/search", get(services::search))
        .route("/api/v1/graph/neighbours", get(services::neighbours))
        .route("/api/v1/graph/path", get(services::path))
        .route("/api/v1/similar", get(services::similar))
        .route("/api/v1/analyses", post(services::analyse))
        .route("/api/v1/attachments", post(services::attach))
        .route("/api/v1/attachments/{id}", get(services::attachment))
        .route("/api/v1/tail", get(tail::documents))
        .route("/api/v1/events", get(tail::events))
}
