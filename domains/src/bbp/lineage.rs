//! `extensions.star_server`: where a document has come from, and how much further work may go.

use super::{Fault, canonical};
use serde::Deserialize;
use serde_json::{Value, json};

const KEYS: [&str; 15] = [
    "trace_id",
    "root_id",
    "run_id",
    "scan_id",
    "depth",
    "hop",
    "max_depth",
    "max_hops",
    "actor_path",
    "parent_id",
    "actor",
    "derivation",
    "emitted_at",
    "input_hash",
    "output_hash",
];

#[derive(Deserialize)]
struct Block {
    trace_id: String,
    root_id: String,
    actor: String,
    actor_path: Vec<String>,
    depth: u64,
    hop: u64,
    max_depth: u64,
    max_hops: u64,
    run_id: Option<String>,
    scan_id: Option<String>,
}

impl Block {
    fn first(input_hash: &str, root_id: &str, actor: &str) -> Self {
        let trace_id = canonical::id("trace", json!({ "input_hash": input_hash }));
        let run_id = Some(canonical::id(
            "run",
            json!({ "actor": actor, "root_id": root_id, "trace_id": trace_id }),
        ));
        let (root_id, actor, actor_path) = (root_id.into(), actor.into(), Vec::new());
        Self {
            trace_id,
            root_id,
            actor,
            actor_path,
            depth: 0,
            hop: 0,
            max_depth: 8,
            max_hops: 32,
            run_id,
            scan_id: None,
        }
    }

    fn is_sound(&self) -> bool {
        [&self.trace_id, &self.root_id, &self.actor]
            .into_iter()
            .chain(&self.actor_path)
            .all(|it| !it.is_empty())
            && self.max_depth.min(self.max_hops) > 0
            && self.run_id.as_ref().zip(self.scan_id.as_ref()).is_none_or(|(run, scan)| run == scan)
    }
}

/// The block of what `actor` makes of `input`, but for its `derivation` and `output_hash`.
pub(super) fn advance(input: &Value, actor: &str) -> Result<Value, Fault> {
    let refuse =
        |category, message: &str| Err(Fault::Rejected { category, message: message.into() });
    let (written, input_hash) =
        (&input["extensions"]["star_server"], canonical::of_document(input.clone()));
    let block = match written {
        Value::Object(own) if KEYS.iter().any(|key| own.contains_key(*key)) => {
            Block::deserialize(written).ok()
        }
        Value::Object(_) | Value::Null => {
            Some(Block::first(&input_hash, input["_id"].as_str().unwrap_or_default(), actor))
        }
        _ => None,
    };
    let Some(Block {
        trace_id,
        root_id,
        mut actor_path,
        depth,
        hop,
        max_depth,
        max_hops,
        run_id,
        scan_id,
        ..
    }) = block.filter(Block::is_sound)
    else {
        return refuse(
            "malformed_provenance",
            "`extensions.star_server` is incomplete; remove it, or give all of it",
        );
    };
    if depth >= max_depth {
        return refuse("depth_budget_exceeded", "its `depth` has reached its `max_depth`");
    } else if hop >= max_hops {
        return refuse("hop_budget_exceeded", "its `hop` has reached its `max_hops`");
    } else if actor_path.iter().any(|it| it == actor) {
        return refuse("actor_cycle", "this actor is already in its `actor_path`");
    }
    actor_path.push(actor.into());
    let run_id = run_id.or(scan_id).unwrap_or_else(|| {
        canonical::id("run", json!({ "root_id": root_id, "trace_id": trace_id }))
    });
    let mut block = json!({
        "trace_id": trace_id, "root_id": root_id, "run_id": run_id, "scan_id": run_id,
        "depth": depth + 1, "hop": hop + 1, "max_depth": max_depth, "max_hops": max_hops,
        "actor_path": actor_path, "parent_id": input["_id"], "actor": actor,
        "emitted_at": input["date_updated"], "input_hash": input_hash,
    });
    for (key, value) in
        written.as_object().into_iter().flatten().filter(|it| !KEYS.contains(&it.0.as_str()))
    {
        block[key] = value.clone();
    }
    Ok(block)
}
