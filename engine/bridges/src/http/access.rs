//! Who is calling, and what they may touch. Everything is denied unless a key allows it.

use super::failure::{Answered, Failure};
use super::request::{Correlation, text};
use super::{Api, Door};
use crate::keys::Key;
use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::request::Parts;
use starplane_pipeline::{Grant, REMOTE_ORIGIN, Scope, Screen, Terms};
use starplane_store::{Guard, Record};
use std::sync::Arc;

/// An authenticated caller.
#[derive(Clone)]
pub(super) struct Caller {
    pub api: Arc<Api>,
    pub key: Arc<Key>,
    pub correlation: Arc<str>,
    /// The owner has none.
    token: Option<String>,
}

impl FromRequestParts<Arc<Api>> for Caller {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Answered<Self> {
        let Correlation(correlation) =
            parts.extensions.get().cloned().expect("each request has one");
        if parts.extensions.get::<Door>().is_some_and(|&door| door != Door::Public) {
            return Ok(Self {
                api: api.clone(),
                key: Key::from(Grant::administrator("owner")).into(),
                correlation,
                token: None,
            });
        }
        let credential = text(&parts.headers, "authorization").and_then(|it| it.split_once(' '));
        let token = credential
            .filter(|it| it.0.eq_ignore_ascii_case("bearer"))
            .map_or("", |it| it.1.trim());
        Ok(Self {
            api: api.clone(),
            key: authenticate(api, token)?,
            correlation,
            token: Some(token.into()),
        })
    }
}

fn authenticate(api: &Api, token: &str) -> Answered<Arc<Key>> {
    let message = "send `Authorization: Bearer KEY`, with a key that is not revoked; \
                   `starplane key create` makes one";
    let key = api.keys.authenticate(token).map_err(Failure::internal)?;
    key.ok_or_else(|| Failure::new(StatusCode::UNAUTHORIZED, "invalid_credential", message))
}

impl Caller {
    pub fn require(&self, scope: Scope) -> Answered<()> {
        Ok(self.key.require(scope)?)
    }

    /// Requires that the key has not been revoked since the request began.
    pub fn check(&self) -> Answered<()> {
        self.token.iter().try_for_each(|token| authenticate(&self.api, token).map(drop))
    }

    /// Whether a stored record is within the key's reach.
    pub async fn reaches(&self, record: &Record) -> Answered<bool> {
        Ok(self.api.gateway.shows(&self.key, record).await?)
    }

    /// The document with this ID. One that is out of reach is as good as absent.
    pub async fn find(&self, id: &str) -> Answered<Option<Record>> {
        Ok(self.api.gateway.find(&self.key, id).await?)
    }

    /// What its documents are called in quarantine.
    pub fn origin(&self) -> String {
        format!("{REMOTE_ORIGIN}{}:{}", self.key.name, self.correlation)
    }

    /// The terms that keep its documents within its datasets.
    pub fn terms(&self) -> Terms {
        self.key.terms(self.api.gateway.plan())
    }

    pub fn screen(&self) -> Screen {
        self.key.screen(self.api.gateway.plan())
    }

    pub fn guard(&self) -> Guard {
        self.key.guard(self.api.gateway.plan())
    }
}
