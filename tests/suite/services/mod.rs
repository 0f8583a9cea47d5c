//! The shared services, through the real binary. OCR and the models are tested in `tests/clients`.

mod attachments;
mod audit;
mod graph;
mod search;

use crate::support::live::Http;
use crate::support::{message, ndjson};
use serde_json::{Value, json};

fn document(id: &str, dtype: &str, data: Value) -> Value {
    changed(message(id, ""), json!({ "dtype": dtype, "data": data }))
}

fn changed(mut document: Value, members: Value) -> Value {
    members.as_object().unwrap().iter().for_each(|(name, value)| document[name] = value.clone());
    document
}

fn secret(document: Value) -> Value {
    changed(document, json!({ "handling": { "sensitive": true } }))
}

impl Http {
    #[track_caller]
    fn store(&self, documents: &[Value]) {
        let reply = self.ask("POST /api/v1/ingest", ndjson(documents));
        assert_eq!((reply.status, reply.text.lines().count()), (200, 1), "{reply:?}");
    }

    /// An answer that takes account of all that is stored.
    #[track_caller]
    fn answer(&self, path: &str) -> Value {
        let reply = self.get(&format!("{path}&wait_ms=25000"));
        assert_eq!((reply.status, &reply.json()["behind_bytes"]), (200, &json!(0)), "{reply:?}");
        reply.json()
    }
}
