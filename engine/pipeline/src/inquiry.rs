//! What domains and shared services need in order to answer someone, and to store what they make.

use crate::domain::CallError;
use crate::{Gateway, Grant, REMOTE_ORIGIN, Terms};
use bytes::Bytes;
use serde_json::Value;
use starplane_codec::{Category, Chunk, Limits};
use starplane_runtime::Stopped;
use starplane_store::{Address, Content, Intent, Origin};
use std::sync::Arc;

/// Why a question has no answer.
#[derive(Debug, thiserror::Error)]
pub enum Declined {
    /// It makes no sense.
    #[error("{0}")]
    Invalid(String),
    /// What it is about is not there, or is out of the caller's reach.
    #[error("{0}")]
    NotFound(String),
    /// It does not fit how things now stand.
    #[error("{0}")]
    Conflict(String),
    /// What would answer it is not configured, or not working.
    #[error("{0}")]
    Unavailable(String),
    /// The caller may not ask it, or the node cannot answer.
    #[error(transparent)]
    Call(#[from] CallError),
}

/// A document that a shared service has made.
pub struct Derived {
    /// The record that it follows from. What is made from a later one replaces it.
    pub cause: Address,
    /// Whether anything that it follows from is restricted.
    pub restricted: bool,
    /// The document.
    pub document: Value,
}

impl Gateway {
    /// Stores a new document, or a new version, for a caller.
    pub async fn store_as(&self, grant: &Arc<Grant>, document: &Value) -> Result<(), Declined> {
        let (origin, text) = (format!("{REMOTE_ORIGIN}{}", grant.name), document.to_string());
        let chunk = Chunk::of_records([(origin.into(), 1, text.as_bytes())]);
        let answer = self.submit(chunk, Terms { waits: true, ..grant.terms(self.plan()) }).await;
        let answer = answer.map_err(|error| CallError::OutcomeUnknown(error.to_string()))?;
        match answer.refused.into_iter().next().map(|it| it.refusal) {
            None if answer.counts.duplicate == 0 => Ok(()),
            Some(refusal) if refusal.category == Category::Forbidden => {
                Err(CallError::Forbidden(refusal.message).into())
            }
            Some(refusal) if refusal.category != Category::Conflict => {
                Err(Declined::Invalid(refusal.to_string()))
            }
            _ => Err(Declined::Conflict(
                "someone else has changed or deleted it; look at it, and try again".into(),
            )),
        }
    }

    /// Stores what a service has made, and deletes what it takes back because of a later record. It returns
    /// once that is durable.
    pub async fn derive(
        &self,
        origin: &str,
        made: Vec<Derived>,
        retracted: Vec<(String, Address)>,
    ) -> Result<(), Stopped> {
        if made.is_empty() && retracted.is_empty() {
            return Ok(());
        }
        let (plan, mut batch) =
            (self.plan(), self.store().batch(Bytes::new(), vec![origin.into()]));
        let mut validator = plan.validator(Limits::CEILING);
        for Derived { cause, restricted, document } in made {
            let text = document.to_string();
            match validator.check(text.as_bytes()) {
                Ok(document) => {
                    let mut routing = plan.route(&document).routing(&document);
                    routing.restricted |= restricted;
                    batch.document(document, Intent::Follow(cause), routing, Origin::default());
                }
                Err(refusal) => batch.quarantine(
                    Content::Whole(text.clone().into()),
                    &refusal,
                    Origin::default(),
                ),
            }
        }
        retracted.iter().for_each(|(id, cause)| batch.retract(id, b"1", *cause));
        let batch = batch.finish();
        self.guard(async { Ok(self.store().submit(batch).await?.await.map(drop)?) }).await
    }
}
