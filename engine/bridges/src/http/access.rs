//! Who is calling, and what they may touch. Everything is denied unless a key allows it.

use super::failure::{Answered, Failure};
use super::request::{Correlation, text};
use super::{Api, Door};
use crate::keys::{Key, Scope};
use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::request::Parts;
use starplane_codec::{Category, Refusal, quote};
use starplane_pipeline::{REMOTE_ORIGIN, Screen, Terms};
use starplane_store::{Guard, Kind, Record};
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
                key: Key::administrator("owner").into(),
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
        self.key
            .has(scope)
            .then_some(())
            .ok_or_else(|| Failure::denied(format!("this key lacks the scope `{scope}`")))
    }

    /// Requires that the key has not been revoked since the request began.
    pub fn check(&self) -> Answered<()> {
        self.token.iter().try_for_each(|token| authenticate(&self.api, token).map(drop))
    }

    /// Whether a stored record is within the key's reach.
    pub async fn reaches(&self, record: &Record) -> Answered<bool> {
        Ok(self.key.covers(&record.dataset())
            && (self.key.has(Scope::Restricted) || !self.api.gateway.is_restricted(record).await?))
    }

    /// The document with this ID. One that is out of reach is as good as absent.
    pub async fn find(&self, id: &str) -> Answered<Option<Record>> {
        Ok(match self.api.gateway.store().get(id).await? {
            Some(record) if record.label.kind.is_document() && self.reaches(&record).await? => {
                Some(record)
            }
            _ => None,
        })
    }

    /// What its documents are called in quarantine.
    pub fn origin(&self) -> String {
        format!("{REMOTE_ORIGIN}{}:{}", self.key.name, self.correlation)
    }

    /// The terms that keep its documents within its datasets.
    pub fn terms(&self) -> Terms {
        let is_bound = !self.key.has(Scope::Admin);
        Terms {
            screen: is_bound.then(|| self.screen()),
            guard: is_bound.then(|| self.guard()),
            ..Terms::default()
        }
    }

    pub fn screen(&self) -> Screen {
        let (key, target) = (self.key.clone(), self.api.gateway.plan().contract().dtype("target"));
        let covers_all = key.covers_all();
        Arc::new(move |document, _| {
            let (path, problem) = if !covers_all && !key.covers(&document.dataset()) {
                (
                    "$.dataset",
                    format!("this key may not write to the dataset {}", quote(&document.dataset())),
                )
            } else if Some(document.dtype) == target && !key.has(Scope::Dispatch) {
                ("$.dtype", format!("this key lacks the scope `{}`", Scope::Dispatch))
            } else {
                return Ok(());
            };
            Err(Refusal::new(Category::Forbidden, path, problem))
        })
    }

    /// IDs are unique across datasets, so the stored document's dataset counts too.
    pub fn guard(&self) -> Guard {
        let (key, plan) = (self.key.clone(), self.api.gateway.plan().clone());
        Arc::new(move |stored, _| {
            let (dataset, label) = (stored.dataset(), &stored.label);
            let is_secret = label.kind != Kind::Placeholder
                && plan.is_restricted(label.restricted, &dataset, &stored.dtype());
            is_unowned(stored) || key.covers(&dataset) && (!is_secret || key.has(Scope::Restricted))
        })
    }
}

/// Whether a record is the tombstone of a document that was never stored.
pub(super) fn is_unowned(record: &Record) -> bool {
    record.label.kind == Kind::Tombstone && record.dtype().is_empty()
}
