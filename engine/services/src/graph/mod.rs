//! The graph whose edges are the `relation` documents.

mod graphml;
mod walk;

pub use graphml::GraphMl;
pub use walk::{Around, Between, Direction};

use serde::{Deserialize, Serialize};
use serde_json::Value;

const LABEL_BYTES_MAX: usize = 200;
/// The fields of `data` that may say what a document is, the best first.
const LABELS: [&str; 17] = [
    "display_label",
    "name",
    "full_name",
    "display_name",
    "username",
    "domain",
    "url",
    "ip",
    "address",
    "number",
    "claim",
    "term",
    "account_id",
    "content",
    "description",
    "body",
    "normalized_content",
];

/// A document that is at an end of an edge. One that is not stored, or is out of reach, has only its ID.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[expect(missing_docs, reason = "each is the document's")]
pub struct Node {
    pub id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dtype: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dataset: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
}

/// A relation's subject, and one of its objects.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[expect(missing_docs, reason = "each is the relation's")]
pub struct Edge {
    pub id: String,
    pub subject: String,
    pub predicate: String,
    pub object: String,
}

/// A part of the graph.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Part {
    /// Each end of the edges, once.
    pub nodes: Vec<Node>,
    /// For a path, in its order.
    pub edges: Vec<Edge>,
    /// Whether a limit kept more from being looked at.
    pub truncated: bool,
}

impl Part {
    /// It as GraphML.
    pub fn graphml(&self) -> std::io::Result<Vec<u8>> {
        let mut out = GraphMl::begin(Vec::new())?;
        self.nodes.iter().try_for_each(|it| out.node(it))?;
        self.edges.iter().try_for_each(|it| out.edge(it))?;
        out.end()
    }
}

impl Node {
    /// That of a document.
    pub fn of(document: &Value) -> Self {
        let text = |name| document[name].as_str().map(String::from);
        let mut labels =
            [&document["title"]].into_iter().chain(LABELS.iter().map(|it| &document["data"][it]));
        let label = labels.find_map(|it| it.as_str().filter(|it| !it.is_empty()));
        let label = label.map(|it| it[..it.floor_char_boundary(LABEL_BYTES_MAX)].into());
        Self {
            id: text("_id").unwrap_or_default(),
            dtype: text("dtype"),
            dataset: text("dataset"),
            label,
        }
    }
}

/// What a `relation` says.
pub struct Relation {
    pub(crate) id: String,
    pub(crate) subject: String,
    pub(crate) predicate: String,
    pub(crate) objects: Vec<String>,
}

/// An end is an ID, or an object that has one.
fn end_of(end: &Value) -> Option<String> {
    let named = ["id", "document_id", "entity_id", "external_id"].iter().map(|it| &end[it]);
    [end].into_iter().chain(named).find_map(Value::as_str).map(String::from)
}

impl Relation {
    /// That of a document, if it is one and holds. One that is negated or revoked is no edge.
    pub fn of(document: &Value) -> Option<Self> {
        let data = Some(&document["data"]).filter(|_| document["dtype"] == "relation")?;
        let is_void =
            data["negated"] == true || document["revoked"] == true || data["status"] == "revoked";
        let objects =
            data["object"].as_array().map_or(std::slice::from_ref(&data["object"]), |it| it);
        Some(Self {
            id: document["_id"].as_str().filter(|_| !is_void)?.into(),
            subject: end_of(&data["subject"])?,
            predicate: data["predicate"].as_str()?.into(),
            objects: objects.iter().filter_map(end_of).collect(),
        })
    }

    /// One for each of its objects.
    pub fn edges(self) -> impl Iterator<Item = Edge> {
        let Self { id, subject, predicate, objects } = self;
        objects.into_iter().map(move |object| Edge {
            id: id.clone(),
            subject: subject.clone(),
            predicate: predicate.clone(),
            object,
        })
    }
}
