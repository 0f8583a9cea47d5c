//! `graph neighbours`, `path` and `export`.

use super::arguments::{GraphCommand, Waiting, Walking};
use super::ask;
use crate::Status;
use crate::commands::audit::Witness;
use crate::output::{complain, json_line, stdout, table};
use crate::site::Site;
use starplane_bridges::services::Question;
use starplane_services::graph::{Around, Between, Edge, GraphMl, Node, Part, Relation};
use starplane_services::tree_of;
use starplane_store::{Record, Snapshot};
use std::collections::{BTreeSet, HashMap};
use std::io::Write;

pub fn run(site: &Site, command: &GraphCommand, waiting: &Waiting) -> anyhow::Result<Status> {
    let how = |it: &Walking| {
        anyhow::Ok((
            it.depth,
            it.predicate.clone(),
            serde_json::from_value(it.direction.as_str().into())?,
        ))
    };
    let (question, walking) = match command {
        GraphCommand::Export { dataset } => return export(site, dataset),
        GraphCommand::Neighbours { id, limit, walking } => {
            let (depth, predicate, direction) = how(walking)?;
            (
                Question::Neighbours(Around {
                    id: id.clone(),
                    depth,
                    predicate,
                    direction,
                    limit: *limit,
                }),
                walking,
            )
        }
        GraphCommand::Path { from, to, walking } => {
            let (depth, predicate, direction) = how(walking)?;
            (
                Question::Path(Between {
                    from: from.clone(),
                    to: to.clone(),
                    depth,
                    predicate,
                    direction,
                }),
                walking,
            )
        }
    };
    let (part, mut out): (Part, _) = (ask(site, question, waiting.wait_ms)?, stdout());
    let labels: HashMap<_, _> =
        part.nodes.iter().filter_map(|it| Some((&it.id, it.label.as_ref()?))).collect();
    let end = |id: &String| {
        labels.get(id).map_or_else(|| id.clone(), |label| format!("{id} ({})", super::brief(label)))
    };
    if walking.graphml {
        out.write_all(&part.graphml()?)?;
    } else if waiting.asking.json {
        json_line(&mut out, &part)?;
    } else if !part.edges.is_empty() {
        let rows: Vec<_> = part
            .edges
            .iter()
            .map(|it| vec![end(&it.subject), it.predicate.clone(), end(&it.object)])
            .collect();
        table(&mut out, &["SUBJECT", "PREDICATE", "OBJECT"], &rows)?;
    }
    out.flush()?;
    part.truncated.then(|| complain("note", "a limit was reached, so there may be more; narrow it with --predicate, or raise --limit"));
    if part.nodes.is_empty() {
        complain("note", "no path was found; --depth sets how far it looks");
        return Ok(Status::Refused);
    }
    Ok(Status::Done)
}

fn each_edge(
    snapshot: &Snapshot,
    datasets: &[String],
    mut take: impl FnMut(&Record, Edge) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    for record in snapshot.documents()? {
        let record = record?;
        if record.dtype() == "relation"
            && (datasets.is_empty() || datasets.iter().any(|it| *it == record.dataset()))
        {
            Relation::of(&tree_of(&record))
                .into_iter()
                .flat_map(Relation::edges)
                .try_for_each(|edge| take(&record, edge))?;
        }
    }
    Ok(())
}

/// It reads the log three times, and holds only the IDs of the nodes.
fn export(site: &Site, datasets: &[String]) -> anyhow::Result<Status> {
    let (snapshot, mut ends, mut deleted) = (site.snapshot()?, BTreeSet::new(), BTreeSet::new());
    each_edge(&snapshot, datasets, |_, edge| {
        ends.extend([edge.subject, edge.object]);
        Ok(())
    })?;
    let (mut out, mut witness) = (GraphMl::begin(stdout())?, Witness::of(site, "graph export"));
    for record in snapshot.documents()? {
        let record = record?;
        if ends.remove(&*record.id()) {
            witness.sees(&record);
            out.node(&Node::of(&tree_of(&record)))?;
        }
    }
    for id in ends {
        match snapshot.get(&id)? {
            Some(_) => _ = deleted.insert(id),
            None => out.node(&Node { id, ..Node::default() })?,
        }
    }
    each_edge(&snapshot, datasets, |record, edge| {
        witness.sees(record);
        Ok(if deleted.contains(&edge.subject) || deleted.contains(&edge.object) {
            Ok(())
        } else {
            out.edge(&edge)
        }?)
    })?;
    out.end()?.flush()?;
    Ok(Status::Done)
}
