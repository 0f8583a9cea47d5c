//! Linking `[[zeromq]]`, and the routes of domains that run in other processes.

use super::link::{Linked, NAMES, is_name};
use super::sources::ReadingSettings;
use super::transport::{ChildPlan, Codec, Pattern, Security, TransportPlan};
use super::{Overrides, Plan, Purpose};
use crate::Timing;
use crate::config::Config;
use crate::config::schema::{self, Name, Zeromq};
use std::ops::Range;
use toml::Spanned;

/// Each takes three threads, and some a place in the commit mark.
const ROUTES_MAX: usize = 32;

impl Config {
    pub(super) fn link_transports(&self, plan: &mut Plan, overrides: &Overrides) -> Linked<()> {
        let (peers, is_live) = (self.peers()?, !overrides.is_batch);
        for (number, table) in self.node.zeromq.iter().enumerate() {
            let (set, at) = (table.get_ref(), table.span());
            let lacks = |what, fix| self.refuse(at.clone(), format!("lacks `{what}`"), fix);
            let Some(name) = &set.name else { return lacks("name", NAMES) };
            let Some(pattern) = &set.pattern else {
                return lacks("pattern", "add one, such as `pattern = \"pull\"`");
            };
            let is_taken = plan.transports.iter().any(|other| other.name == *name.get_ref());
            if number == ROUTES_MAX {
                return self.refuse(name.span(), "is past the limit of 32 routes", "share some");
            } else if !is_name(name.get_ref()) {
                return self.refuse(name.span(), "is not a name", NAMES);
            } else if is_taken || self.node.domains.contains_key(&**name.get_ref()) {
                let problem = "is already the name of a route or a domain";
                return self.refuse(name.span(), problem, "choose another");
            }
            let mut route = TransportPlan::new(name.get_ref(), *pattern.get_ref(), "");
            self.check_marks(set, pattern, overrides.purpose)?;
            self.link_route((set, at.clone()), &mut route, plan, overrides)?;
            route.grant = self.route_grant((set, at), &route)?.into();
            route.peers = self.route_peers(set, &route, &peers)?;
            plan.notes.extend(route.concerns().filter(|_| is_live));
            plan.transports.push(route);
        }
        self.node.zeromq.iter().try_for_each(|table| self.check_proxy(table.get_ref(), plan))?;
        for (name, set) in &self.node.domains {
            let Some(route) = self.domain_route((name, set), plan, overrides)? else { continue };
            // State follows from the log, so a command that ends can run the domain itself.
            let domain = plan.domains.iter_mut().find(|it| it.name == route.name);
            if let Some(domain) = domain.filter(|_| is_live && overrides.purpose == Purpose::Store)
            {
                domain.transport = Some(plan.transports.len());
                plan.transports.push(route);
            }
        }
        Ok(())
    }

    /// Requires what an operator must say in so many words.
    fn check_marks(
        &self,
        set: &Zeromq,
        pattern: &Spanned<Pattern>,
        purpose: Purpose,
    ) -> Linked<()> {
        let (at, kind) = (pattern.span(), *pattern.get_ref());
        let marked = set.loss_tolerant.as_ref().filter(|it| *it.get_ref());
        let is_rkyv = set.codec.as_ref().is_some_and(|it| *it.get_ref() == Codec::Rkyv);
        match marked {
            _ if purpose == Purpose::Host && (kind != Pattern::Router || !is_rkyv) => {
                let fix = "a host takes only `pattern = \"router\"` with `codec = \"rkyv\"`";
                self.refuse(at, "needs a store, and a host has none", fix)
            }
            None if kind.is_lossy() => {
                let fix =
                    "add `loss_tolerant = true`, or for durable outcomes use `router` or `dealer`";
                self.refuse(at, format!("is `{kind}`, which can lose messages"), fix)
            }
            Some(marked) if !kind.is_lossy() => self.refuse(
                marked.span(),
                format!("is untrue of `{kind}`, which has outcomes"),
                "remove it",
            ),
            _ if kind == Pattern::Dealer && set.datasets.is_none() => {
                let fix = "say which with `datasets`, such as [\"*\"]; \
                           to move a domain, use `[domains.NAME.remote]`";
                self.refuse(at, "is `dealer`, which copies documents to another node", fix)
            }
            _ => Ok(()),
        }
    }

    /// Refuses a setting that means nothing to a route.
    fn check_use(&self, set: &Zeromq, route: &TransportPlan) -> Linked<()> {
        fn at<T>(setting: &Option<Spanned<T>>) -> Option<Range<usize>> {
            setting.as_ref().map(Spanned::span)
        }
        let (pattern, is_plain) = (route.pattern, !route.is_for_domain);
        let is_star = pattern == Pattern::StarRouter;
        let decodes = match pattern {
            Pattern::Pull | Pattern::Router => route.codec == Codec::Ndjson,
            Pattern::Xsub => route.codec == Codec::Ndjson && set.forward_to.is_none(),
            _ => is_star && !route.binds,
        };
        let uses = [
            (at(&set.name).or(at(&set.pattern)).or(at(&set.loss_tolerant)), is_plain),
            (at(&set.scopes).or(at(&set.datasets)).or(at(&set.domains)), is_plain),
            (at(&set.required).or(at(&set.plaintext)).or(at(&set.message_bytes_max)), is_plain),
            (at(&set.bind), pattern != Pattern::Dealer),
            (at(&set.connect), pattern != Pattern::Router),
            (at(&set.codec), is_plain && !is_star),
            (at(&set.publications).or(at(&set.service)).or(at(&set.publish_derived)), is_star),
            (at(&set.dtypes), is_plain && pattern.is_outward() || is_star),
            (at(&set.topics), pattern == Pattern::Xsub || is_star && !route.binds),
            (at(&set.forward_to), pattern == Pattern::Xsub),
            (set.reading().span(), decodes),
            (at(&set.timeout_ms), pattern == Pattern::Dealer),
            (at(&set.high_water_mark), !matches!(pattern, Pattern::Pull | Pattern::Xsub)),
        ];
        let sort =
            if is_plain { format!("this `{pattern}` route") } else { "a remote domain".into() };
        match uses.into_iter().find_map(|(at, applies)| at.filter(|_| !applies)) {
            Some(at) => self.refuse(
                at,
                format!("is not a setting of {sort}"),
                "remove it; docs/zeromq.md lists those that are",
            ),
            None => Ok(()),
        }
    }

    /// Links all of a route but what its peers may do.
    fn link_route(
        &self,
        (set, at): (&Zeromq, Range<usize>),
        route: &mut TransportPlan,
        plan: &Plan,
        overrides: &Overrides,
    ) -> Linked<()> {
        let usual = if route.pattern == Pattern::Dealer { Codec::Rkyv } else { Codec::Ndjson };
        route.codec = set.codec.as_ref().map_or(usual, |codec| *codec.get_ref());
        route.binds = set.bind.is_some();
        if let Some(codec) =
            set.codec.as_ref().filter(|_| route.pattern == Pattern::Dealer && route.codec != usual)
        {
            return self.refuse(codec.span(), "must be `rkyv` between nodes", "remove it");
        }
        self.check_use(set, route)?;
        let ((Some(written), None) | (None, Some(written))) = (&set.bind, &set.connect) else {
            return self.refuse(at, "needs either `bind` or `connect`", "give it one address");
        };
        if route.pattern == Pattern::StarRouter && set.publications.is_none() {
            let fix = "add the address of the broker's PUB socket, whose port is usually 6000";
            return self.refuse(at, "lacks `publications`", fix);
        }
        route.addresses.clear();
        for written in [Some(written), set.publications.as_ref()].into_iter().flatten() {
            let address = self.address(written, route.binds)?;
            let bound =
                plan.transports.iter().chain([&*route]).filter(|it| it.binds && route.binds);
            if bound.flat_map(|it| &it.addresses).any(|it| *it == address && !it.ends_with(":0")) {
                return self.refuse(written.span(), "is bound twice", "give each socket its own");
            }
            route.addresses.push(address);
        }
        route.security = self.security((set, written), route, !overrides.is_batch)?;
        route.required = set.required.as_ref().map_or(route.binds, |it| *it.get_ref());
        route.supervision = self.policy(&set.supervision)?;
        route.timeout = self.time(&set.timeout_ms, route.timeout)?;
        if (route.pattern, route.codec) == (Pattern::Push, Codec::Rkyv) {
            route.high_water_mark = 32;
        }
        route.high_water_mark =
            self.size(&set.high_water_mark, 1..=1 << 20, route.high_water_mark)?;
        let bytes = match route.pattern {
            _ if route.is_for_domain || overrides.purpose == Purpose::Host => {
                plan.shard_packet_bytes_max()
            }
            Pattern::Xpub | Pattern::StarRouter => route.message_bytes_max,
            _ => plan.limits.bytes_max + (1 << 20),
        };
        route.message_bytes_max = self.size(&set.message_bytes_max, 1 << 10..=3 << 30, bytes)?;
        self.link_content(set, route, plan)
    }

    /// Links what a route carries.
    fn link_content(&self, set: &Zeromq, route: &mut TransportPlan, plan: &Plan) -> Linked<()> {
        let text = |name: &Name| name.get_ref().clone();
        if let Some(dtypes) = set.dtypes.as_ref().map(Spanned::get_ref) {
            dtypes.iter().try_for_each(|dtype| self.dtype(dtype, plan.contract()).map(drop))?;
            route.dtypes = Some(dtypes.iter().map(text).collect());
        }
        if let Some(topics) = &set.topics {
            route.topics = topics.get_ref().iter().map(text).collect();
        } else if route.pattern == Pattern::Xsub && set.forward_to.is_none() && set.format.is_none()
        {
            route.topics = vec!["documents.new.".into(), "documents.updated.".into()];
        }
        route.decoding = self.decoding(&set.reading(), &route.name, Timing::Relayed)?;
        if let Some(service) = &set.service {
            route.service = text(service);
            if !is_name(&route.service) || route.service.contains('-') {
                let fix = "use lower-case letters and digits; older brokers cut a name at a hyphen";
                return self.refuse(service.span(), "is not a service's name", fix);
            }
        }
        route.forward_to = set.forward_to.as_ref().map(text);
        route.publishes_derived = set.publish_derived.as_ref().is_some_and(|it| *it.get_ref());
        Ok(())
    }

    fn check_proxy(&self, set: &Zeromq, plan: &Plan) -> Linked<()> {
        let Some(to) = &set.forward_to else { return Ok(()) };
        let publishers = plan.transports.iter().filter(|it| it.pattern == Pattern::Xpub);
        let codec = set.codec.as_ref().map_or(Codec::Ndjson, |codec| *codec.get_ref());
        match publishers.clone().find(|it| it.name == *to.get_ref()) {
            None => self.unknown(to, "an `xpub` route", publishers.map(|it| &*it.name)),
            Some(publisher) if publisher.codec != codec => {
                self.refuse(to.span(), "names a route with another `codec`", "give both the same")
            }
            Some(_) => Ok(()),
        }
    }

    /// The route of a domain that is placed in another process.
    fn domain_route(
        &self,
        (name, set): (&Name, &schema::Domain),
        plan: &Plan,
        overrides: &Overrides,
    ) -> Linked<Option<TransportPlan>> {
        let (name, required) = (name.get_ref(), set.required.unwrap_or(true));
        let socket = format!("ipc://{name}.sock");
        let mut route = TransportPlan {
            is_for_domain: true,
            ..TransportPlan::new(name, Pattern::Dealer, &socket)
        };
        match (&set.remote, &set.process) {
            (None, None) => return Ok(None),
            (Some(remote), Some(_)) => {
                return self.refuse(remote.span(), "contradicts `process`", "remove one");
            }
            (Some(remote), None) => {
                self.link_route((remote.get_ref(), remote.span()), &mut route, plan, overrides)?;
            }
            (None, Some(process)) => {
                let domain = plan.domains.iter().find(|it| it.name == *name);
                let program = process.program.as_ref().map(|it| self.folder.join(it));
                route.message_bytes_max = plan.shard_packet_bytes_max();
                route.supervision = self.policy(&process.supervision)?;
                route.timeout = self.time(&process.timeout_ms, route.timeout)?;
                route.child = Some(ChildPlan {
                    memory_bytes_max: self.number(
                        &process.memory_bytes_max,
                        64 << 20..=1 << 50,
                        4 << 30,
                    )?,
                    cpus: domain.map(|it| plan.cores.pins(&it.cores)).unwrap_or_default(),
                    folder: plan.data_dir.clone(),
                    program,
                });
            }
        }
        // Each of its shards, and each shard's replay, has a few requests unanswered.
        let shards = plan.actors.iter().filter(|it| it.id.split('/').next() == Some(name));
        route.high_water_mark = route.high_water_mark.max(shards.map(|it| 32 * it.shards).sum());
        Ok(Some(TransportPlan { required, ..route }))
    }
}

impl Zeromq {
    fn reading(&self) -> ReadingSettings<'_> {
        ReadingSettings {
            texts: [&self.format, &self.dataset, &self.sensor],
            position: &self.position,
            times: [&self.interval_ms, &self.session_gap_ms, &self.silence_ms],
        }
    }
}

impl TransportPlan {
    /// What is allowed, but may not be meant.
    fn concerns(&self) -> impl Iterator<Item = String> {
        let name = &self.name;
        let is_far = self.addresses.iter().any(|it| !it.starts_with("tcp://127."));
        let is_open = matches!(self.security, Security::Plaintext) && !self.binds && is_far;
        let is_shut = !self.peers.iter().any(|peer| self.admits(peer));
        let open =
            is_open.then(|| format!("the route `{name}` is neither encrypted nor authenticated"));
        let shut =
            is_shut.then(|| format!("no key under `[peers]` has what the route `{name}` needs"));
        open.into_iter().chain(shut)
    }
}

impl Plan {
    /// The largest packet that a remote shard and its host may send each other: two versions of one
    /// document, or what derives from it, beside a batch.
    pub fn shard_packet_bytes_max(&self) -> usize {
        (2 * self.limits.bytes_max + self.aggregate.output_bytes + (16 << 20)).min(3 << 30)
    }

    /// Stands for all the code and settings that decide what an actor makes of the log.
    pub(crate) fn code_of(&self, actor: usize) -> String {
        let (version, work) =
            (env!("CARGO_PKG_VERSION"), super::describe::work_of(&self.actors[actor]));
        format!("starplane {version} with {work} and the routes {:016x}", self.routing_digest)
    }
}
