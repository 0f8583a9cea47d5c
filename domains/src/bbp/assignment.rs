//! A document that asks for work, once it has been checked.

use super::{Output, Tool, canonical, lineage, normal};
use serde_json::{Value, json};
use starplane_codec::{Category, Refusal, Validator, json};
use std::net::IpAddr;

/// What a server adds to the `extensions` of a document that it announces.
const FACT_KEYS: [&str; 4] = ["mutation_id", "event_id", "event_operation", "event_sequence"];

/// Why some work came to nothing. Each sort is settled in its own way.
#[derive(Clone, Debug, PartialEq)]
pub enum Fault {
    /// The document is not one for this actor.
    Unreadable(Refusal),
    /// It may not be done.
    Rejected {
        /// Why, as a name.
        category: &'static str,
        /// Why, in words.
        message: String,
    },
    /// It failed, and would again.
    Permanent(String),
    /// It failed, and may not again.
    Transient(String),
}

impl Fault {
    pub(super) fn out_of_scope(message: String) -> Self {
        Self::Rejected { category: "star.bbp.out-of-scope", message }
    }

    /// Why, in words.
    pub fn reason(&self) -> String {
        match self {
            Self::Unreadable(refusal) => refusal.to_string(),
            Self::Rejected { message, .. }
            | Self::Permanent(message)
            | Self::Transient(message) => message.clone(),
        }
    }

    /// As quarantine has it.
    pub fn refusal(&self) -> Refusal {
        let again = "`starplane quarantine replay` runs it again";
        match self {
            Self::Unreadable(refusal) => refusal.clone(),
            Self::Rejected { category, message } => {
                Refusal::new(Category::Forbidden, "$", format!("{category}: {message}"))
            }
            Self::Permanent(message) | Self::Transient(message) => {
                Refusal::new(Category::ProcessingFailure, "$", format!("{message}; {again}"))
            }
        }
    }
}

fn unreadable(path: &str, message: String) -> Fault {
    Fault::Unreadable(Refusal::new(Category::InvalidConstant, path, message))
}

fn read(body: &[u8], dtype: &str, validator: &mut Validator) -> Result<Value, Fault> {
    let body = body.trim_ascii();
    validator.check(body).map_err(Fault::Unreadable)?;
    let input: Value =
        serde_json::from_slice(body).map_err(|error| unreadable("$", error.to_string()))?;
    if input["dtype"] == dtype {
        Ok(input)
    } else {
        Err(unreadable("$.dtype", format!("this actor takes only `{dtype}`")))
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// A `target`, for a tool.
pub struct Assignment {
    /// The tool.
    pub tool: Tool,
    pub(super) input: Value,
    /// Its outputs' `extensions.star_server`.
    pub(super) lineage: Value,
}

impl Assignment {
    /// Reads a target. From a tool's own queue it must name that tool, to the letter.
    pub fn read(
        body: &[u8],
        tool: Tool,
        is_queued: bool,
        validator: &mut Validator,
    ) -> Result<Self, Fault> {
        let input = read(body, "target", validator)?;
        if is_queued && input["data"]["actor"] != tool.name() {
            return Err(unreadable(
                "$.data.actor",
                format!("it came to `{}`, and names another actor", tool.name()),
            ));
        } else if text(&input["data"]["target"]).trim().is_empty() {
            return Err(unreadable("$.data.target", "it is empty".into()));
        }
        Ok(Self { tool, lineage: lineage::advance(&input, tool.name())?, input })
    }

    /// Its dataset.
    pub fn dataset(&self) -> &str {
        text(&self.input["dataset"])
    }

    /// What it is aimed at, as that was sent.
    pub fn target(&self) -> &str {
        text(&self.input["data"]["target"])
    }

    /// What tells its run from every other of its program.
    pub fn run_id(&self) -> String {
        let dispatch =
            self.input["extensions"]["target_execution_id"].as_str().filter(|it| !it.is_empty());
        dispatch.map_or_else(
            || format!("{}@{}", text(&self.input["_id"]), self.input["version"]),
            String::from,
        )
    }

    /// The `run_id` of its provenance, which a whole chain of runs shares.
    pub fn chain_id(&self) -> &str {
        text(&self.lineage["run_id"])
    }
}

/// A `domain`, for the resolver.
pub struct Lookup {
    /// The name to look up.
    pub name: String,
    input: Value,
}

impl Lookup {
    /// The resolver's name as an actor.
    pub const ACTOR: &str = "dns-resolver";

    /// Reads a domain.
    pub fn read(body: &[u8], validator: &mut Validator) -> Result<Self, Fault> {
        let input = read(body, "domain", validator)?;
        let name = normal::domain(text(&input["data"]["domain"]));
        Ok(Self {
            name: name
                .ok_or_else(|| unreadable("$.data.domain", "it is not a domain's name".into()))?,
            input,
        })
    }

    /// Requires that its chain of work may go on.
    pub fn check(&self) -> Result<(), Fault> {
        lineage::advance(&self.input, Self::ACTOR).map(drop)
    }

    /// The whole document with these addresses, as an update that a server will take.
    pub fn update(self, mut addresses: Vec<IpAddr>) -> Result<Output, Fault> {
        let (mut lineage, Self { name, input: mut document }) =
            (lineage::advance(&self.input, Self::ACTOR)?, self);
        addresses.sort_unstable();
        addresses.dedup();
        let data = &mut document["data"];
        data["record"] =
            json!(data["record"].as_str().and_then(normal::domain).unwrap_or_else(|| name.clone()));
        data["record_type"] =
            json!(data["record_type"].as_str().unwrap_or("A").trim().to_uppercase());
        (data["domain"], data["resolved_addresses"]) =
            (name.into(), addresses.into_iter().map(normal::address).collect());
        lineage["derivation"] = "dns-resolution".into();
        document["extensions"]["star_server"] = lineage;
        document.as_object_mut().and_then(|it| it.remove("_rev"));
        // A server would take those of its own fact for a mutation that it has already applied.
        let is_kept = |key: &str| !FACT_KEYS.contains(&key) && !json::is_servers(key.as_bytes());
        document["extensions"]
            .as_object_mut()
            .into_iter()
            .for_each(|it| it.retain(|key, _| is_kept(key)));
        document["extensions"]["star_server"]["output_hash"] =
            canonical::of_document(document.clone()).into();
        Ok(Output { dtype: "domain", json: canonical::text(document) })
    }
}
