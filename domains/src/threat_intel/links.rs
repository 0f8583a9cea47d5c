//! The workflow `links`: one `entity` for each technique, actor and campaign, whichever feed names it,
//! and a relation to that from each document that does.

use super::feed::Link;
use crate::paper::{Done, Edge, folded, named_id};
use serde_json::json;
use starplane_pipeline::workflow::{Body, Effects, Event, Workflow};

const LINKS_MAX: usize = 1000;

pub(super) struct Links;

impl Workflow for Links {
    type State = ();

    const VERSION: u32 = 1;
    const MENTIONS: &[&str] = &["entity", "relation"];

    fn handle(&self, (): &mut (), event: &Event, effects: &mut Effects) -> Done {
        let Body::Document(document) = &event.body else { return Ok(()) };
        let Some(links) = document.find("data.attributes.links") else { return Ok(()) };
        let (dataset, subject) = (&*event.dataset(), &*document.id());
        for Link { predicate, kind, name } in
            serde_json::from_slice::<Vec<Link>>(links)?.iter().take(LINKS_MAX)
        {
            let object = &named_id(kind, dataset, &folded(name));
            effects.mention("entity", object, &json!({ "etype": kind, "name": name }))?;
            Edge { subject, predicate: &predicate.to_lowercase(), object }
                .mention(dataset, effects)?;
        }
        Ok(())
    }
}
