//! A plan for people to read: as text, and as a Graphviz picture.

use super::transport::{Pattern, Security, TransportPlan};
use super::{ActorPlan, Plan, Route};
use crate::domain::RouteInfo;
use crate::{Grant, Scope};
use starplane_codec::quote;
use starplane_runtime::{CpuList, Layout};
use std::fmt::{self, Display, Formatter};

impl Plan {
    /// The routes along which anything is done. Dtypes that are treated alike are listed together.
    pub fn route_list(&self) -> Vec<RouteInfo> {
        let mut list = Vec::<RouteInfo>::new();
        for (dataset, dtype, route) in self.distinct_routes() {
            let Route { actor, restricted, transforms, keys, tool, .. } = route;
            let info = RouteInfo {
                dataset: dataset.into(),
                dtypes: Vec::new(),
                tool: tool.clone(),
                to: self.actors[*actor].id.clone(),
                key: keys.iter().map(|(path, _)| path.clone()).chain(["_id".into()]).collect(),
                transforms: transforms.iter().map(|binding| binding.name().into()).collect(),
                restricted: *restricted,
            };
            let is_alike =
                |other: &RouteInfo| RouteInfo { dtypes: Vec::new(), ..other.clone() } == info;
            match list.iter().position(is_alike) {
                Some(position) => list[position].dtypes.push(dtype.into()),
                None if dataset == "*" && *actor == 0 && transforms.is_empty() && !restricted => {}
                None => list.push(RouteInfo { dtypes: vec![dtype.into()], ..info }),
            }
        }
        list
    }

    /// The supervision tree and the flow of work, in Graphviz's language.
    pub fn graphviz(&self) -> impl Display {
        fmt::from_fn(|f| {
            writeln!(
                f,
                "digraph starplane {{\n  rankdir=LR;\n  node [shape=box, fontname=\"sans-serif\"];"
            )?;
            writeln!(f, "  edge [fontname=\"sans-serif\", fontsize=10];")?;
            writeln!(
                f,
                "  store [shape=cylinder, label=\"store\\nCPUs {}\"];",
                CpuList(&self.cores.store)
            )?;
            self.draw_actor(f, &self.actors[0])?;
            for (number, domain) in self.domains.iter().enumerate() {
                writeln!(
                    f,
                    "  subgraph cluster_{number} {{\n  label=\"/user/domains/{}\";",
                    domain.name
                )?;
                let mut actors = self.actors.iter().filter(|actor| actor.domain == Some(number));
                actors.try_for_each(|actor| self.draw_actor(f, actor))?;
                writeln!(f, "  }}")?;
            }
            for route in self.route_list() {
                let label = format!("{}: {}", route.dataset, self.dtype_list(&route));
                writeln!(f, "  store -> \"{}\" [label={:?}];", route.to, label)?;
            }
            for (from, to) in
                self.actors.iter().flat_map(|it| it.sends_to.iter().map(move |to| (&it.id, to)))
            {
                writeln!(f, "  \"{from}\" -> \"{to}\" [style=dashed, label=messages];")?;
            }
            self.transports.iter().try_for_each(|route| draw_transport(f, route))?;
            writeln!(f, "}}")
        })
    }

    fn draw_actor(&self, f: &mut Formatter, actor: &ActorPlan) -> fmt::Result {
        let (id, cpus, work) = (&actor.id, CpuList(&actor.cores), work_of(actor));
        writeln!(f, "  \"{id}\" [label=\"{id}\\n{work}\\nCPUs {cpus}\"];")
    }

    fn dtype_list(&self, route: &RouteInfo) -> String {
        match &route.tool {
            _ if route.dtypes.len() > self.contract.dtypes().len() / 2 => "any other dtype".into(),
            Some(tool) => format!("{} of {}", route.dtypes.join(", "), quote(tool)),
            None => route.dtypes.join(", "),
        }
    }

    fn write_cores(&self, f: &mut Formatter) -> fmt::Result {
        let cores = &self.cores;
        let layout = match cores.layout() {
            Layout::Dedicated => "dedicated: each part has CPUs of its own",
            Layout::ReservedControl => "reserved control: the other parts share theirs fairly",
            Layout::Shared => "shared: control has its own thread, and the parts take fair shares",
        };
        writeln!(f, "\nCores ({layout})\n  {:<14}{}", "control", cores.control)?;
        let fixed =
            [("bridges", &cores.bridges), ("store", &cores.store), ("services", &cores.services)];
        for (name, cpus) in
            fixed.into_iter().chain(self.domains.iter().map(|it| (&*it.name, &it.cores)))
        {
            writeln!(f, "  {name:<13} {}", CpuList(cpus))?;
        }
        if !cores.folded_onto.is_empty() {
            writeln!(f, "  All are folded onto the CPUs {}", CpuList(&cores.folded_onto))?;
        }
        Ok(())
    }
}

pub(super) fn work_of(actor: &ActorPlan) -> String {
    let workflows: Vec<_> =
        actor.workflows.iter().map(|it| format!("{} v{}", it.name, it.version)).collect();
    if workflows.is_empty() { "transforms alone".into() } else { workflows.join(", ") }
}

fn draw_transport(f: &mut Formatter, route: &TransportPlan) -> fmt::Result {
    let (node, label) = (route.path(), format!("{}\n{}", route.name, route.pattern));
    writeln!(f, "  \"{node}\" [shape=ellipse, label={label:?}];")?;
    match (&route.forward_to, route.pattern) {
        (Some(to), _) => writeln!(f, "  \"{node}\" -> \"/user/transports/{to}\";"),
        _ if route.is_for_domain => {
            writeln!(f, "  \"{}/default\" -> \"{node}\" [dir=both];", route.name)
        }
        (_, pattern) if pattern.is_outward() || pattern == Pattern::Service => {
            writeln!(f, "  store -> \"{node}\";")
        }
        _ => writeln!(f, "  \"{node}\" -> store;"),
    }
}

fn write_transport(f: &mut Formatter, route: &TransportPlan) -> fmt::Result {
    let TransportPlan { name, pattern, binds, .. } = route;
    if let Some(child) = &route.child {
        let mebibytes = child.memory_bytes_max >> 20;
        return writeln!(f, "  {name}: the domain runs in a child process, within {mebibytes} MiB");
    } else if let (Some(_), Some(decoding)) = (&route.feed, &route.decoding) {
        let how = if *binds { "listens on" } else { "connects to" };
        return writeln!(
            f,
            "  {name}: a source of {}; {how} {}",
            decoding.format, route.addresses[0]
        );
    } else if *pattern == Pattern::Scanner {
        return writeln!(f, "  {name}: runs tools on the targets from {}", route.addresses[0]);
    } else if *pattern == Pattern::Service {
        return writeln!(f, "  {name}: follows the log, for {}", route.addresses[0]);
    } else if !pattern.is_zeromq() {
        return writeln!(f, "  {name}: {pattern}; connects to {}", route.addresses[0]);
    }
    let what = if route.is_for_domain { "the domain's host".into() } else { pattern.to_string() };
    let security = match route.security {
        Security::Local { group: false } => "local",
        Security::Local { group: true } => "local, with its group",
        Security::Plaintext => "plaintext",
        Security::CurveServer(_) | Security::CurveClient(..) => "CURVE",
    };
    let (how, addresses) =
        (if *binds { "binds" } else { "connects to" }, route.addresses.join(" and "));
    let loss = if pattern.is_lossy() { "; loss-tolerant" } else { "" };
    writeln!(f, "  {name}: {what}; {how} {addresses}; {security}{loss}")?;
    for peer in route.peers.iter().filter(|peer| route.admits(peer) && !route.is_for_domain) {
        let Grant { name, scopes, datasets, domains } = &*peer.grant;
        let scopes = match peer.grant.has(Scope::Admin) {
            true => Scope::Admin.to_string(),
            false => scopes.iter().map(Scope::to_string).collect::<Vec<_>>().join(", "),
        };
        let who = if peer.key.is_some() { name } else { "any peer" };
        let domains = domains.as_ref().map(|it| format!(" and the domains {}", it.join(", ")));
        writeln!(
            f,
            "    {who}: {scopes} in the datasets {}{}",
            datasets.join(", "),
            domains.unwrap_or_default()
        )?;
    }
    Ok(())
}

impl Display for Plan {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let listen = self.http.listen.map_or("off".into(), |address| address.to_string());
        writeln!(f, "Data directory  {}\nHTTP            {listen}", self.data_dir.display())?;
        self.write_cores(f)?;
        writeln!(f, "\nActors")?;
        let width = self.actors.iter().map(|actor| actor.path.len()).max().unwrap_or(0);
        for actor in &self.actors {
            let ActorPlan { path, shards, cores, mailbox, .. } = actor;
            let plural = if *shards == 1 { "" } else { "s" };
            write!(
                f,
                "  {path:<width$}  {}; {shards} shard{plural} on {}",
                work_of(actor),
                CpuList(cores)
            )?;
            write!(f, "; {} past {} records", mailbox.overload.name(), mailbox.records_max)?;
            actor.sends_to.iter().try_for_each(|to| write!(f, "; sends to {to}"))?;
            writeln!(f)?;
        }
        if !self.transports.is_empty() {
            writeln!(f, "\nTransports")?;
        }
        self.transports.iter().try_for_each(|route| write_transport(f, route))?;
        for tool in self.scans.iter().flat_map(|it| &it.tools) {
            let command = format!("{} {}", tool.bin.display(), tool.args.join(" "));
            writeln!(
                f,
                "    {}: {}; {} at once, for up to {:?}",
                tool.name,
                command.trim_end(),
                tool.workers,
                tool.timeout
            )?;
        }
        let has_consumer = self.transports.iter().any(|it| it.pattern == Pattern::Consumer);
        self.rabbitmq.iter().filter(|_| has_consumer).try_for_each(|it| write!(f, "{it}"))?;
        let routes = self.route_list();
        for routes in routes.chunk_by(|a, b| a.dataset == b.dataset) {
            match &*routes[0].dataset {
                "*" => writeln!(f, "\nRoutes of any dataset")?,
                dataset => writeln!(f, "\nRoutes of the dataset {}", quote(dataset))?,
            }
            for route in routes {
                write!(
                    f,
                    "  {} → {} by {}",
                    self.dtype_list(route),
                    route.to,
                    route.key.join(", ")
                )?;
                route.transforms.iter().try_for_each(|name| write!(f, "; runs {name}"))?;
                writeln!(f, "{}", if route.restricted { "; restricted" } else { "" })?;
            }
        }
        Ok(())
    }
}
