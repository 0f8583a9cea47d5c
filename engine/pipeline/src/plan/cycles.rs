//! Refusing a plan in which what is derived would derive more without end.

use super::link::Linked;
use super::{EMIT_DOCUMENTS, Plan, Route};
use crate::config::Config;
use starplane_runtime::supervision::dependency_order;
use std::ops::Range;

/// One dataset's flow of work. What derives from a document stays in its dataset.
///
/// The nodes are the dtypes, and after them the messages to each actor.
struct Flow<'a> {
    plan: &'a Plan,
    dtypes: Vec<&'static str>,
    routes: &'a [Route],
}

impl Flow<'_> {
    fn name(&self, node: usize) -> String {
        match node.checked_sub(self.dtypes.len()) {
            Some(actor) => format!("a message to {}", self.plan.actors[actor].id),
            None => self.dtypes[node].into(),
        }
    }

    /// What can come of a node.
    fn next(&self, node: usize) -> Vec<usize> {
        match self.routes.get(node) {
            Some(route) => {
                let monitors = self.plan.actors.iter().filter(|actor| {
                    actor
                        .workflows
                        .iter()
                        .flat_map(|it| it.watches)
                        .any(|it| it.contains(&self.dtypes[node]))
                });
                let told =
                    monitors.flat_map(|it| &it.sends_to).filter_map(|id| self.plan.actor(id));
                let routed = route.variants().flat_map(|it| self.next_by(node, Some(it)));
                routed.chain(told.map(|actor| self.dtypes.len() + actor)).collect()
            }
            None => self.next_by(node, None),
        }
    }

    fn next_by(&self, node: usize, route: Option<&Route>) -> Vec<usize> {
        let actor =
            &self.plan.actors[route.map_or_else(|| node - self.dtypes.len(), |it| it.actor)];
        let workflows = actor.workflows.iter();
        let workflows = workflows.filter(|it| route.is_none() || it.takes(self.dtypes[node]));
        let transforms =
            route.iter().flat_map(|it| &it.transforms).flat_map(|it| it.adapter.emits());
        let may_emit = actor.capabilities.contains(&EMIT_DOCUMENTS);
        let emitted =
            workflows.clone().flat_map(|it| it.emits).filter(|_| may_emit).chain(transforms);
        let documents = emitted.filter_map(|name| self.dtypes.iter().position(|it| it == name));
        let sends = workflows.clone().any(|it| it.sends);
        let receivers =
            actor.sends_to.iter().filter_map(|id| self.plan.actor(id)).filter(|_| sends);
        documents.chain(receivers.map(|actor| self.dtypes.len() + actor)).collect()
    }
}

impl Config {
    pub(super) fn check_cycles(&self, plan: &Plan) -> Linked<()> {
        let dtypes: Vec<_> =
            plan.contract.dtypes().map(|it| plan.contract.dtype_name(it)).collect();
        for (dataset, routes) in &plan.tables {
            let flow = Flow { plan, dtypes: dtypes.clone(), routes };
            let Err(cycle) = dependency_order(dtypes.len() + plan.actors.len(), |it| flow.next(it))
            else {
                continue;
            };
            let names: Vec<_> = cycle.iter().chain(&cycle[..1]).map(|&it| flow.name(it)).collect();
            // Files are in the order read, so the last place is the operator's if any is.
            let places = cycle.iter().flat_map(|&node| self.places(&flow, dataset, node));
            let at = places.max_by_key(|at| at.start).unwrap_or_default();
            let problem = format!("makes a cycle, which would never end: {}", names.join(" → "));
            let fix = "route one of those dtypes to \"none\", or remove a transform, workflow or `sends_to`";
            return self.refuse(at, problem, fix);
        }
        Ok(())
    }

    /// The settings that lead on from a node.
    fn places(&self, flow: &Flow, dataset: &str, node: usize) -> Vec<Range<usize>> {
        let (route, mut places) = (flow.routes.get(node), Vec::new());
        let actor = route.map_or_else(|| node - flow.dtypes.len(), |route| route.actor);
        let manifest = self.node.actors.get(&*flow.plan.actors[actor].id);
        places.extend(manifest.iter().flat_map(|it| it.workflows.iter().chain(&it.sends_to)));
        if let Some(route) = route {
            places.extend(self.destination(dataset, flow.dtypes[node]));
            let selections =
                route.transforms.iter().filter_map(|it| self.selection(dataset, it.name()));
            places.extend(selections.map(|(name, _)| name));
        }
        places.into_iter().map(|name| name.span()).collect()
    }
}
