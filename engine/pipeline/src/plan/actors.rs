//! Linking actor manifests. A manifest may narrow what its workflows declare, and never widen it.

use super::link::{Linked, is_name};
use super::{
    ActorPlan, DomainPlan, EMIT_DOCUMENTS, MailboxPlan, SEND_MESSAGES, SERVICES, service_path,
};
use crate::config::Config;
use crate::config::schema::{self, Name, Names, Overload};
use crate::workflow::{Installed, StateLimits};
use starplane_runtime::supervision::dependency_order;
use starplane_runtime::{CoreMap, CpuList, OverloadPolicy, Slot};
use starplane_store::Routing;
use std::time::Duration;

/// Where a reference leads.
pub(super) struct Target {
    /// `domain/subdomain`.
    pub id: String,
    pub restricted: bool,
}

impl Config {
    pub(super) fn actors(&self, domains: &[DomainPlan], cores: &CoreMap) -> Linked<Vec<ActorPlan>> {
        self.node.actors.keys().try_for_each(|id| self.check_id(id))?;
        let bare = schema::Actor::default();
        let mut actors = vec![ActorPlan {
            path: service_path("transforms"),
            ..self.actor("services/transforms", &bare, None, &cores.services)?
        }];
        for (number, domain) in domains.iter().enumerate() {
            let default = format!("{}/default", domain.name);
            let manifest = self.node.actors.get(&*default).unwrap_or(&bare);
            actors.push(self.actor(&default, manifest, Some(number), &domain.cores)?);
            for (id, manifest) in &self.node.actors {
                if domain_of(id.get_ref()) == domain.name && *id.get_ref() != default {
                    actors.push(self.actor(id.get_ref(), manifest, Some(number), &domain.cores)?);
                }
            }
        }
        // A mistake in a disabled domain is not left to be found when that is enabled.
        for (id, manifest) in
            self.node.actors.iter().filter(|(id, _)| actors.iter().all(|it| it.id != *id.get_ref()))
        {
            let cores = manifest.cores.as_ref().map_or(&[0][..], |cores| cores.get_ref());
            self.actor(id.get_ref(), manifest, None, cores)?;
        }
        if actors.len() >= Routing::ROUTES {
            let last = self.node.actors.keys().map(Name::span).max_by_key(|at| at.start);
            let problem = format!("is past the limit of {} subdomains", Routing::ROUTES - 2);
            return self.refuse(
                last.unwrap_or_default(),
                problem,
                "let one subdomain run several workflows",
            );
        }
        self.check_start_order(&actors).map(|()| actors)
    }

    fn check_id(&self, id: &Name) -> Linked<()> {
        let (domain, domains) = (domain_of(id.get_ref()), self.declared_domains());
        if !self.node.domains.contains_key(domain) {
            let name = Name::new(id.span(), domain.into());
            return self.unknown(&name, "a domain", domains.iter().map(|it| &**it.0.get_ref()));
        }
        if id.get_ref().split_once('/').is_some_and(|(_, subdomain)| is_name(subdomain)) {
            return Ok(());
        }
        let fix = format!(
            "write `[actors.\"{domain}/default\"]`, or for another subdomain a name of up to 40 \
             lower-case letters, digits and hyphens"
        );
        self.refuse(id.span(), "does not name a subdomain", fix)
    }

    /// Follows a reference to a domain or a subdomain, which may be disabled.
    pub(super) fn target(&self, name: &Name) -> Linked<Target> {
        let (text, domain) = (name.get_ref(), domain_of(name.get_ref()));
        let id = if text == domain { format!("{domain}/default") } else { text.clone() };
        let exists = id == format!("{domain}/default") || self.node.actors.contains_key(&*id);
        match self.node.domains.get(domain).filter(|_| exists) {
            Some(domain) => Ok(Target { id, restricted: domain.is_restricted() }),
            None if self.node.domains.contains_key(domain) => {
                let problem = format!("names `{text}`, which is not a declared subdomain");
                self.refuse(
                    name.span(),
                    problem,
                    format!("add `[actors.\"{text}\"]`, or name `{domain}`"),
                )
            }
            None => {
                let known = self.node.domains.keys().chain(self.node.actors.keys());
                self.unknown(
                    name,
                    "a domain or a declared subdomain",
                    known.map(|it| &**it.get_ref()),
                )
            }
        }
    }

    fn actor(
        &self,
        id: &str,
        set: &schema::Actor,
        domain: Option<usize>,
        cores: &[usize],
    ) -> Linked<ActorPlan> {
        let (workflows, cores) = (self.workflows(&set.workflows)?, self.narrow_cores(set, cores)?);
        let mut offered = vec![EMIT_DOCUMENTS];
        offered.extend(workflows.iter().any(|workflow| workflow.sends).then_some(SEND_MESSAGES));
        let capabilities = self.narrow(
            &set.capabilities,
            &offered,
            "a capability that its workflows or transforms declare",
        )?;
        let services = self.narrow(&set.services, &SERVICES, "a shared service")?;
        let lacking = ["validation", "persistence"].into_iter().find(|it| !services.contains(it));
        if let (Some(lacking), Some(capability), Some(named)) =
            (lacking, capabilities.first(), &set.services)
        {
            let problem = format!("lacks `{lacking}`, which the capability `{capability}` needs");
            return self.refuse(named.span(), problem, "add it, or set `capabilities = []`");
        }
        if let Some(first) = set.sends_to.first().filter(|_| !capabilities.contains(&SEND_MESSAGES))
        {
            let fix = "remove it, or list a workflow that sends messages";
            return self.refuse(first.span(), "needs the capability `send-messages`", fix);
        }
        let monitor = workflows.iter().position(|it| it.watches.is_some());
        if let Some(monitor) = monitor.filter(|_| workflows.len() > 1) {
            let problem = "names a workflow that looks at all documents, among others";
            return self.refuse(
                set.workflows[monitor].span(),
                problem,
                "give it a subdomain of its own",
            );
        }
        let (shards_max, default) =
            (if monitor.is_some() { 1 } else { 256 }, StateLimits::default());
        Ok(ActorPlan {
            id: id.into(),
            path: format!("/user/domains/{id}"),
            domain,
            shards: self.size(&set.shards, 1..=shards_max, monitor.map_or(cores.len(), |_| 1))?,
            scope: set.scope,
            shares: self.size(&set.shares, 1..=1000, 500)?,
            class: set.restart,
            required: set.required.unwrap_or(true),
            supervision: self.policy(&set.supervision)?,
            depends_on: set
                .depends_on
                .iter()
                .map(|it| self.sibling(id, it))
                .collect::<Linked<_>>()?,
            sends_to: set
                .sends_to
                .iter()
                .map(|it| Ok(self.target(it)?.id))
                .collect::<Linked<_>>()?,
            mailbox: self.mailbox(&set.mailbox)?,
            state: StateLimits {
                keys_max: self.size(
                    &set.state.keys_max,
                    Slot::COUNT..=1 << 28,
                    default.keys_max,
                )?,
                bytes_max: self.size(&set.state.bytes_max, 1 << 20..=1 << 30, default.bytes_max)?,
            },
            routes_digest: 0,
            cores,
            workflows,
            services,
            capabilities,
        })
    }

    fn workflows(&self, names: &[Name]) -> Linked<Vec<Installed>> {
        let installed = &self.catalog.workflows;
        let find = |(position, name): (usize, &Name)| match installed.get(&**name.get_ref()) {
            None => self.unknown(name, "an installed workflow", installed.keys().copied()),
            Some(_) if names[..position].contains(name) => {
                self.refuse(name.span(), format!("names `{}` twice", name.get_ref()), "remove one")
            }
            Some(workflow) => Ok(workflow.clone()),
        };
        names.iter().enumerate().map(find).collect()
    }

    fn narrow_cores(&self, set: &schema::Actor, offered: &[usize]) -> Linked<Vec<usize>> {
        let Some(named) = &set.cores else { return Ok(offered.into()) };
        let cores: Vec<_> =
            offered.iter().copied().filter(|it| named.get_ref().contains(it)).collect();
        if cores.len() == named.get_ref().len() && !cores.is_empty() {
            return Ok(cores);
        }
        let problem =
            format!("must name some of its domain's CPUs, which are {}", CpuList(offered));
        self.refuse(named.span(), problem, "choose from those, or set the domain's `cores` too")
    }

    /// Those of `offered` that a setting keeps. Without the setting, that is all.
    pub(super) fn narrow<'a>(
        &self,
        kept: &Names,
        offered: &[&'a str],
        sort: &str,
    ) -> Linked<Vec<&'a str>> {
        let Some(kept) = kept.as_ref().map(|it| it.get_ref()) else { return Ok(offered.into()) };
        match kept.iter().find(|name| !offered.contains(&&**name.get_ref())) {
            Some(name) => self.unknown(name, sort, offered.iter().copied()),
            None => Ok(offered
                .iter()
                .copied()
                .filter(|it| kept.iter().any(|name| name.get_ref() == it))
                .collect()),
        }
    }

    fn sibling(&self, id: &str, name: &Name) -> Linked<String> {
        let target = self.target(name)?.id;
        if domain_of(&target) == domain_of(id) {
            return Ok(format!("/user/domains/{target}"));
        }
        let fix = "domains start and stop apart; use `sends_to` or a route to pass work on";
        self.refuse(name.span(), format!("names `{target}`, which is in another domain"), fix)
    }

    fn mailbox(&self, set: &schema::Mailbox) -> Linked<MailboxPlan> {
        let policy = set.overload.as_ref().map(|policy| (*policy.get_ref(), policy.span()));
        let overload = match (policy, &set.block_timeout_ms) {
            (Some((Overload::DropNew, at)), _) => {
                return self.refuse(at, "would lose documents", "choose `reject` or `block`");
            }
            (Some((Overload::Block, at)), None) => {
                return self.refuse(at, "would wait without a deadline", "add `block_timeout_ms`");
            }
            (Some((Overload::Block, _)), limit) => {
                OverloadPolicy::Block(self.time(limit, Duration::from_secs(1))?)
            }
            (_, Some(limit)) => {
                return self.refuse(limit.span(), "has no effect", "add `overload = \"block\"`");
            }
            _ => OverloadPolicy::Reject,
        };
        Ok(MailboxPlan {
            records_max: self.number(&set.records_max, 1..=1 << 40, 1_000_000)?,
            bytes_max: self.number(&set.bytes_max, 1..=1 << 50, 512 << 20)?,
            overload,
        })
    }

    fn check_start_order(&self, actors: &[ActorPlan]) -> Linked<()> {
        let position = |path: &String| actors.iter().position(|actor| actor.path == *path);
        let needs = |actor: usize| actors[actor].depends_on.iter().filter_map(position);
        let Err(cycle) = dependency_order(actors.len(), needs) else { return Ok(()) };
        let ids: Vec<_> =
            cycle.iter().chain(&cycle[..1]).map(|&actor| &*actors[actor].id).collect();
        let at = self.node.actors[ids[0]].depends_on[0].span();
        self.refuse(
            at,
            format!("makes a cycle: {}", ids.join(" → ")),
            "remove one of those dependencies",
        )
    }
}

fn domain_of(id: &str) -> &str {
    id.split_once('/').map_or(id, |(domain, _)| domain)
}
