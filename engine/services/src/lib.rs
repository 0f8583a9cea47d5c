//! The services that the domains share. They hold no domain's policy, and no socket: the bridges give
//! each its thread, and talk to models and to Tesseract.
//!
//! An index is only a way to find addresses in the log. Whatever it finds is read from there, and checked
//! against the asker's grant, so one that is behind may miss a document but never shows a wrong one.

pub mod attachments;
pub mod graph;
pub mod prose;
pub mod resolution;
pub mod search;
pub mod vectors;

use serde_json::{Value, json};
use starplane_codec::Contract;
use starplane_pipeline::domain::CallError;
use starplane_pipeline::{Declined, Gateway, Grant};
use starplane_store::{Address, Record};

/// The answer when a service itself has failed.
pub fn failure(error: impl ToString) -> Declined {
    CallError::OutcomeUnknown(error.to_string()).into()
}

/// A record's document. One that is too deep to hold has only its ID, dataset and dtype.
pub fn tree_of(record: &Record) -> Value {
    let bare =
        || json!({ "_id": record.id(), "dataset": record.dataset(), "dtype": record.dtype() });
    serde_json::from_slice(&record.body).unwrap_or_else(|_| bare())
}

/// A document that a `tool` has made from another, whose dataset, time and `handling` it has.
pub fn derived_from(source: &Value, (id, dtype): (&str, &str), tool: &str, data: Value) -> Value {
    let mut document = json!({
        "_id": id, "dataset": source["dataset"], "dtype": dtype, "schema_version": Contract::VERSION,
        "version": 1, "date_added": source["date_updated"], "date_updated": source["date_updated"],
        "sources": [], "evidence": [], "provenance": { "tool": tool }, "data": data,
        "lineage": { "source_document_ids": [source["_id"]] },
    });
    if let Some(handling) = source.get("handling") {
        document["handling"] = handling.clone();
    }
    document
}

/// The documents at some addresses, in order, as far as they are current and within a grant.
async fn read(
    gateway: &Gateway,
    grant: &Grant,
    addresses: &[Address],
) -> Result<Vec<(Address, Record)>, Declined> {
    let mut shown = Vec::new();
    for (address, record) in gateway.store().still_current(addresses).await.map_err(failure)? {
        if gateway.shows(grant, &record).await.map_err(failure)? {
            shown.push((address, record));
        }
    }
    Ok(shown)
}

/// Makes a folder that is its owner's alone.
fn private_folder(path: &std::path::Path) -> std::io::Result<()> {
    std::os::unix::fs::DirBuilderExt::mode(std::fs::DirBuilder::new().recursive(true), 0o700)
        .create(path)
}
