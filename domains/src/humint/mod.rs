//! HUMINT: reports, sources and tasks, by case. All of it is restricted. `docs/humint.md` describes it.
//!
//! ```text
//! report ─▶ document, meeting, source, task ─┬─▶ `names` ─▶ placeholders, relations
//!                                            └─▶ casebook ─▶ review ◀─ decisions
//! ```

mod casebook;
mod front_matter;
mod inquiries;
mod names;
mod record;

use crate::paper::{folded, named_id};
use serde_json::{Value, json};
use starplane_pipeline::Catalog;

const DATASET: &str = "humint";
const PREFIX: &str = "humint:";

pub(crate) fn install(catalog: Catalog) -> Catalog {
    catalog
        .decoder("report", record::Reports)
        .workflow("casebook", casebook::Casebook)
        .workflow("review", casebook::Review)
        .transform(names::Names::definition())
}

/// The ID of the one thing of its kind with this name, in any letter case. It is short, since people
/// type it.
fn id_of(kind: &str, dataset: &str, name: &str) -> String {
    let long = named_id(&format!("humint-{kind}"), dataset, &folded(name));
    [PREFIX, &long[long.len() - 32..]].concat()
}

fn handling() -> Value {
    json!({ "sensitive": true, "visibility": "restricted" })
}
