//! Linking dataset manifests into a table of routes for each dataset.
//!
//! For each of `to` and `key`, the first of these that says it decides: the dataset's route for the
//! dtype, its route for `*`, and then the same two of the dataset `*`. Any `to` of the operator's
//! comes before one that is built in, and a tool's routes come between the two.

use super::link::Linked;
use super::{ActorPlan, EMIT_DOCUMENTS, Plan, Route};
use crate::config::Config;
use crate::config::schema::{self, Name};
use starplane_codec::{Contract, Dtype, SelectError, Selector};
use std::collections::BTreeSet;
use std::fmt::Write;
use std::sync::Arc;
use xxhash_rust::xxh3::xxh3_64;

/// Any dataset, or any dtype.
pub(super) const ANY: &str = "*";
/// Where a document names the tool that made it.
const TOOL: &str = "provenance.tool";

impl Config {
    pub(super) fn link_routes(&self, plan: &mut Plan) -> Linked<()> {
        let contract = Arc::get_mut(&mut plan.contract).expect("nothing shares it yet");
        self.check_routes(contract)?;
        let definitions = self.definitions(contract)?;
        let named = self.node.datasets.keys().map(|name| &**name.get_ref());
        for dataset in std::iter::once(ANY).chain(named.filter(|&name| name != ANY)) {
            let mut table = vec![Route::default(); contract.dtypes().len()];
            self.bind_transforms(dataset, &definitions, contract, &mut table)?;
            for (dtype, route) in contract.dtypes().zip(&mut table) {
                route.keys = self.keys(dataset, dtype, contract)?;
                let to = self.destination(dataset, contract.dtype_name(dtype));
                self.aim(route, to, &plan.actors)?;
                if to.is_none_or(|to| self.sources.is_built_in(to.span())) {
                    route.by_tool = self.tool_routes(route, dtype, contract, &plan.actors)?;
                }
            }
            if dataset != ANY {
                plan.table_of.insert(dataset.as_bytes().into(), plan.tables.len());
            }
            plan.tables.push((dataset.into(), table));
        }
        let is_bound =
            |name: &str| plan.routes().any(|it| it.2.transforms.iter().any(|it| it.name() == name));
        let idle =
            self.transforms.iter().map(|it| it.name.get_ref()).filter(|name| !is_bound(name));
        let note =
            |name| format!("no dataset runs `{name}`; add [datasets.\"*\".transforms.{name}]");
        plan.notes = idle.map(note).collect();
        plan.routes()
            .try_for_each(|(dataset, dtype, route)| self.check_fit(plan, dataset, dtype, route))?;
        plan.digest_routes();
        Ok(())
    }

    fn aim(&self, route: &mut Route, to: Option<&Name>, actors: &[ActorPlan]) -> Linked<()> {
        let target =
            to.filter(|to| to.get_ref() != "none").map(|to| self.target(to)).transpose()?;
        route.restricted = target.as_ref().is_some_and(|it| it.restricted);
        route.actor =
            target.and_then(|to| actors.iter().position(|it| it.id == to.id)).unwrap_or(0);
        Ok(())
    }

    /// What stands in place of the `usual` route of a dtype, for the documents of some tools.
    fn tool_routes(
        &self,
        usual: &Route,
        dtype: Dtype,
        contract: &mut Contract,
        actors: &[ActorPlan],
    ) -> Linked<Option<(Selector, Vec<Route>)>> {
        let (mut selector, mut routes) = (None, Vec::new());
        for (tool, manifest) in &self.node.made_by {
            let Some(set) = manifest.routes.get(contract.dtype_name(dtype)) else { continue };
            let mut route = Route { tool: Some(tool.get_ref().clone()), ..usual.clone() };
            selector = Some(self.select(&Name::new(tool.span(), TOOL.into()), dtype, contract)?);
            if set.to.is_some() {
                self.aim(&mut route, set.to.as_ref(), actors)?;
            }
            if let Some(paths) = &set.key {
                let key =
                    |path: &Name| Ok((path.get_ref().clone(), self.select(path, dtype, contract)?));
                route.keys = paths.get_ref().iter().map(key).collect::<Linked<_>>()?;
            }
            routes.push(route);
        }
        Ok(selector.zip(Some(routes)))
    }

    /// The routes that apply, the most particular first, each with its dtype as written.
    fn layers(&self, dataset: &str, dtype: &str) -> impl Iterator<Item = (&Name, &schema::Route)> {
        let manifests = [dataset, ANY].map(|name| self.node.datasets.get(name));
        let routes = manifests.into_iter().flatten().map(|manifest| &manifest.routes);
        routes.flat_map(move |routes| [dtype, ANY].map(|name| routes.get_key_value(name))).flatten()
    }

    pub(super) fn destination(&self, dataset: &str, dtype: &str) -> Option<&Name> {
        let said = self.layers(dataset, dtype).filter_map(|(_, route)| route.to.as_ref());
        said.min_by_key(|to| self.sources.is_built_in(to.span()))
    }

    /// Checks every route that is written, even one that others hide.
    fn check_routes(&self, contract: &Contract) -> Linked<()> {
        let mut of_tools = self.node.made_by.values().flat_map(|tool| tool.routes.keys());
        of_tools.try_for_each(|dtype| self.dtype(dtype, contract).map(drop))?;
        for (dtype, route) in self.node.datasets.values().flat_map(|dataset| &dataset.routes) {
            if let Some(to) = route.to.as_ref().filter(|to| to.get_ref() != "none") {
                self.target(to)?;
            }
            if dtype.get_ref() != ANY {
                self.dtype(dtype, contract)?;
                continue;
            }
            for path in route.key.iter().flat_map(|key| key.get_ref()) {
                let mut scratch = Contract::starintel();
                if !contract.dtypes().any(|it| scratch.select_text(it, path.get_ref()).is_ok()) {
                    let problem =
                        format!("names `{}`, which is a string in no dtype", path.get_ref());
                    return self.refuse(
                        path.span(),
                        problem,
                        "`starplane schema` shows the fields",
                    );
                }
            }
        }
        Ok(())
    }

    pub(super) fn dtype(&self, name: &Name, contract: &Contract) -> Linked<Dtype> {
        let known = contract.dtypes().map(|dtype| contract.dtype_name(dtype));
        contract.dtype(name.get_ref()).map_or_else(|| self.unknown(name, "a dtype", known), Ok)
    }

    pub(super) fn select(
        &self,
        path: &Name,
        dtype: Dtype,
        contract: &mut Contract,
    ) -> Linked<Selector> {
        contract.select_text(dtype, path.get_ref()).or_else(|cause| {
            let (problem, fix) = match cause {
                SelectError::Unknown { nearest: Some(name) } => {
                    ("lacks", format!("did you mean `{name}`?"))
                }
                SelectError::Unknown { .. } => {
                    ("lacks", "`starplane schema` shows its fields".into())
                }
                SelectError::NotText => {
                    ("does not have as a string", "choose a string field".into())
                }
                SelectError::Full => {
                    ("has no room for", "keys and transforms may read 7 fields of a dtype".into())
                }
            };
            let (text, dtype) = (path.get_ref(), contract.dtype_name(dtype));
            self.refuse(path.span(), format!("names `{text}`, which `{dtype}` {problem}"), fix)
        })
    }

    fn keys(
        &self,
        dataset: &str,
        dtype: Dtype,
        contract: &mut Contract,
    ) -> Linked<Vec<(String, Selector)>> {
        for (written, route) in self.layers(dataset, contract.dtype_name(dtype)) {
            let Some(paths) = route.key.as_ref().map(|key| key.get_ref()) else { continue };
            let mut keys = Vec::new();
            for path in paths {
                // A route for any dtype keys those that have its fields.
                let found = contract.select_text(dtype, path.get_ref());
                if written.get_ref() != ANY || matches!(found, Ok(_) | Err(SelectError::Full)) {
                    keys.push((path.get_ref().clone(), self.select(path, dtype, contract)?));
                }
            }
            if !keys.is_empty() || paths.is_empty() {
                return Ok(keys);
            }
        }
        Ok(Vec::new())
    }

    /// Requires that a route's actor can do what the route asks of it.
    fn check_fit(&self, plan: &Plan, dataset: &str, dtype: &str, route: &Route) -> Linked<()> {
        let actor = &plan.actors[route.actor];
        if let Some(binding) =
            route.transforms.first().filter(|_| !actor.capabilities.contains(&EMIT_DOCUMENTS))
        {
            let (name, manifest) = (binding.name(), &self.node.actors[&*actor.id]);
            let at = manifest.capabilities.as_ref().expect("only a manifest narrows them").span();
            let problem = format!("lacks `{EMIT_DOCUMENTS}`, which `{name}` needs on `{dtype}`");
            return self.refuse(at, problem, "add it, or disable that transform");
        }
        let own = self
            .layers(dataset, dtype)
            .find_map(|(written, route)| Some((written, route.to.as_ref()?)));
        let own = own.filter(|(written, to)| {
            written.get_ref() != ANY && !self.sources.is_built_in(to.span())
        });
        match own {
            Some((_, to))
                if !actor.workflows.is_empty()
                    && !actor.workflows.iter().any(|it| it.takes(dtype)) =>
            {
                let problem = format!("leads to `{}`, where no workflow takes `{dtype}`", actor.id);
                self.refuse(to.span(), problem, "route it elsewhere, or list a workflow that does")
            }
            _ => Ok(()),
        }
    }
}

impl Plan {
    /// Each dataset, dtype and route.
    pub(crate) fn routes(&self) -> impl Iterator<Item = (&str, &'static str, &Route)> {
        self.tables.iter().flat_map(|(dataset, table)| {
            let names = self.contract.dtypes().map(|dtype| self.contract.dtype_name(dtype));
            let all =
                names.zip(table).flat_map(|(dtype, it)| it.variants().map(move |it| (dtype, it)));
            all.map(|(dtype, route)| (&**dataset, dtype, route))
        })
    }

    /// Like [`Plan::routes`], without those that only repeat the route for any dataset.
    pub(crate) fn distinct_routes(&self) -> impl Iterator<Item = (&str, &'static str, &Route)> {
        self.routes().filter(|&(dataset, dtype, route)| {
            let [own, general] = [route, self.general(dtype, route)]
                .map(|it| (it.actor, it.restricted, &it.keys, it.digests(), it.by_tool.is_some()));
            dataset == ANY || own != general
        })
    }

    /// The route for any dataset that a dataset's own stands in place of.
    fn general(&self, dtype: &str, own: &Route) -> &Route {
        let mut all = self.route_by_name(ANY, dtype).expect("it is a dtype").variants();
        let usual = all.next().expect("each is its own first");
        all.find(|it| it.tool == own.tool).unwrap_or(usual)
    }

    /// The dtypes that reach an actor, and those that it may make of them.
    pub fn dtypes_of(&self, actor: &ActorPlan) -> (BTreeSet<&str>, BTreeSet<&str>) {
        let routes = || self.routes().filter(|it| self.actors[it.2.actor].id == actor.id);
        let transforms = routes().flat_map(|it| &it.2.transforms).flat_map(|it| it.adapter.emits());
        let emitted = actor
            .workflows
            .iter()
            .flat_map(|it| it.emits.iter().chain(it.mentions))
            .chain(transforms);
        (routes().map(|it| it.1).collect(), emitted.copied().collect())
    }

    fn digest_routes(&mut self) {
        let (mut all, mut own) = (String::new(), vec![String::new(); self.actors.len()]);
        self.actors.iter().for_each(|actor| all += &format!("{}\n", actor.id));
        for (dataset, dtype, route) in self.distinct_routes() {
            let (general, tool) =
                (self.general(dtype, route), route.tool.as_deref().unwrap_or_default());
            let keys: Vec<_> = route.keys.iter().map(|(path, _)| &**path).collect();
            let (actor, restricted) = (&self.actors[route.actor].id, route.restricted);
            let line = format!(
                "{}:{dataset} {dtype}{tool} {actor} {restricted} {}\n",
                dataset.len(),
                keys.join(" ")
            );
            let _ = writeln!(all, "{line}{}", route.digests().join(" "));
            let [mine, others] =
                [route, general].map(|it| (it.actor, &it.keys, it.by_tool.is_some()));
            if dataset == ANY || mine != others {
                let usual = self.route_by_name(dataset, dtype).expect("it is a dtype");
                let touched = usual.variants().chain(general.variants()).map(|it| it.actor);
                touched.for_each(|actor| own[actor] += &line);
            }
        }
        self.routing_digest = xxh3_64(all.as_bytes());
        for (actor, text) in self.actors.iter_mut().zip(own) {
            actor.routes_digest = xxh3_64(text.as_bytes());
        }
    }
}

impl Route {
    fn digests(&self) -> Vec<&str> {
        self.transforms.iter().map(|binding| binding.digest()).collect()
    }
}
