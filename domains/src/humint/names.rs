//! The transform `names`: a relation from a record to its case, its source, its task and each thing that
//! it names. A revision or a deletion takes back those that no longer hold.

use super::id_of;
use super::record::{Particulars, TOOL, record_id};
use crate::paper::Edge;
use serde_json::json;
use starplane_pipeline::transform::{Adapter, Definition, Limit, Limits, Role, Run};
use std::sync::Arc;

const ID: &str = "extract.names.v1";

pub(super) struct Names;

impl Names {
    pub fn definition() -> Definition {
        let selectors = ["document", "meeting", "task"]
            .map(|dtype| (dtype.into(), vec!["provenance.tool".into()]));
        Definition {
            name: "names".into(),
            adapter: Arc::new(Self),
            selectors: selectors.into(),
            limits: Limits { candidates_max: 512, outputs_max: 1024, ..Limits::default() },
            declared_digest: None,
        }
    }
}

impl Adapter for Names {
    fn id(&self) -> &'static str {
        ID
    }

    fn emits(&self) -> &'static [&'static str] {
        &["relation", "entity", "person", "org", "location", "source"]
    }

    fn may_find(&self, token: &[u8]) -> bool {
        token[1..token.len() - 1] == *TOOL.as_bytes()
    }

    fn run(&self, run: &mut Run) -> Result<(), Limit> {
        let record = run.source();
        let own: Particulars = record
            .find("data.attributes")
            .and_then(|it| serde_json::from_slice(it).ok())
            .unwrap_or_default();
        let (dataset, subject, case) =
            (&*record.dataset(), &*record.id(), own.case.as_deref().unwrap_or_default());
        let groups = [
            ("belongs-to", "case", own.case.as_slice()),
            (
                if own.r#type == "report" || own.r#type == "debrief" {
                    "reported-by"
                } else {
                    "involves"
                },
                "source",
                own.source.as_slice(),
            ),
            ("answers", "task", own.task.as_slice()),
            ("part-of", "plan", own.plan.as_slice()),
            ("mentions", "person", &own.people),
            ("mentions", "org", &own.organizations),
            ("mentions", "location", &own.places),
            ("mentions", "entity", &own.names),
        ];
        for (predicate, kind, name) in groups
            .into_iter()
            .flat_map(|(predicate, kind, all)| all.iter().map(move |it| (predicate, kind, it)))
        {
            let is_record = matches!(kind, "task" | "plan");
            let object = &if is_record {
                record_id(kind, dataset, case, name)
            } else {
                id_of(kind, dataset, name)
            };
            let edge = Edge { subject, predicate, object };
            run.count_candidate()?;
            run.emit(|out| {
                match kind {
                    _ if is_record => {}
                    "case" => out.plain(
                        Role::Placeholder,
                        (object, "entity"),
                        ID,
                        &json!({ "etype": kind, "name": name }),
                    ),
                    _ => out.plain(Role::Placeholder, (object, kind), ID, &json!({ "name": name })),
                }
                out.plain(Role::Follower, (&edge.id(dataset), "relation"), ID, &edge);
            })?;
        }
        Ok(())
    }
}
