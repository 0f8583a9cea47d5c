//! Linking `[rabbitmq]` and `[couchdb]`.

use super::link::Linked;
use super::stack::{
    CouchPlan, Exchanges, Queues, RabbitPlan, Role, RoutingKeys, Template, Tls, server_url, shown,
};
use super::transport::{Pattern, TransportPlan};
use super::{Overrides, Plan, Purpose};
use crate::config::schema::{Couchdb, File, Name, Rabbitmq};
use crate::config::{Config, read_text};
use starplane_codec::ActorUri;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::ops::Range;
use url::Url;

/// AMQP's names and keys have 255 bytes, and some have more added.
const NAME_BYTES_MAX: usize = 120;

/// Each routing setting, and its default.
const ROUTING: [(&str, &str); 7] = [
    ("document_ingest_key", "documents.ingest.{dtype}"),
    ("document_update_key", "documents.update.{dtype}"),
    ("document_new_key", "documents.new.{dtype}"),
    ("document_updated_key", "documents.updated.{dtype}"),
    ("target_dispatch_key", "documents.target.dispatch.{actor}"),
    ("event_key", "event.{eventType}"),
    ("quarantine_key", "quarantine.{failure_class}"),
];

impl Config {
    pub(super) fn link_stack(&self, plan: &mut Plan, overrides: &Overrides) -> Linked<()> {
        let (rabbitmq, couchdb) = (self.node.rabbitmq.as_ref(), self.node.couchdb.as_ref());
        if let Some(at) = rabbitmq.map(|it| it.span()).or(couchdb.map(|it| it.span()))
            && overrides.purpose == Purpose::Host
        {
            return self.refuse(at, "needs a store, and a host has none", "remove it");
        }
        let is_live = !overrides.is_batch;
        if let Some(table) = rabbitmq {
            let (set, linked) =
                (table.get_ref(), self.rabbitmq(table.get_ref(), table.span(), is_live)?);
            let routes = [
                (RabbitPlan::CONSUMER, Pattern::Consumer),
                (RabbitPlan::PUBLISHER, Pattern::Publisher),
            ];
            plan.transports.extend(
                routes.map(|(name, it)| route(name, it, &shown(&linked.url), set.required)),
            );
            plan.notes.extend(exposure(&linked.url));
            plan.rabbitmq = Some(linked);
        }
        if let Some(table) = couchdb {
            let (set, linked) = (table.get_ref(), self.couchdb(table.get_ref(), table.span())?);
            plan.transports.push(route(
                CouchPlan::MIRROR,
                Pattern::Mirror,
                &linked.address(),
                set.required,
            ));
            plan.notes.extend(exposure(&linked.server));
            plan.couchdb = Some(linked);
        }
        Ok(())
    }

    pub(super) fn rabbitmq(
        &self,
        set: &Rabbitmq,
        at: Range<usize>,
        is_live: bool,
    ) -> Linked<RabbitPlan> {
        let form = "write \"amqp://USER:PASSWORD@HOST:5672/VHOST\", or amqps for TLS, with punctuation in the password percent-encoded";
        let Some(written) = &set.url else { return self.refuse(at, "lacks `url`", form) };
        let Some(url) = server_url(written.get_ref(), ["amqp", "amqps"]) else {
            return self.refuse(written.span(), "is not a broker's URL", form);
        };
        let Some(role) = set.role else {
            let fix = "add `role = \"authority\"` if this node is the store, or `role = \"worker\"` beside a starintel-server";
            return self.refuse(at, "lacks `role`", fix);
        };
        let star_authority = set
            .star_authority
            .as_ref()
            .map_or("starplane.starintel.actor".into(), |it| it.get_ref().trim().to_lowercase());
        if let Some(written) =
            set.star_authority.as_ref().filter(|_| ActorUri::new(&star_authority, "a").is_none())
        {
            let fix = "write a name such as \"plane.example.org\", without a port";
            return self.refuse(written.span(), "is not the authority of a `star://` URI", fix);
        }
        let partitions = match &set.partitions {
            Some(written) if role == Role::Authority && self.node.couchdb.is_none() => {
                let fix = "add `[couchdb]`, which is the record that the nodes share";
                return self.refuse(
                    written.span(),
                    "would leave each node with only part of the documents",
                    fix,
                );
            }
            Some(_) => self.size(&set.partitions, 1..=1024, 0)?,
            None => 0,
        };
        let own = if role == Role::Worker { "starplane.worker" } else { "starplane.authority" };
        let [documents, events, quarantine, shared] = self.names(
            &set.exchanges,
            [
                ("documents", "documents"),
                ("events", "events"),
                ("quarantine", "starintel.quarantine"),
                ("partitions", own),
            ],
        )?;
        let exchanges = Exchanges { documents, events, quarantine, partitions: shared };
        let [ingest, update, updated, facts, events] = self.names(
            &set.queues,
            [
                ("ingest", "documents.ingest"),
                ("update", "documents.update"),
                ("updated", "starplane.updated"),
                ("facts", "starplane.facts"),
                ("events", "events"),
            ],
        )?;
        let mut tls = self.tls(&url, &set.ca_file)?;
        tls.identity = match (&set.certificate_file, &set.key_file) {
            (Some(lone), None) | (None, Some(lone)) => {
                return self.refuse(
                    lone.span(),
                    "is half of a pair",
                    "set both `certificate_file` and `key_file`",
                );
            }
            _ if !is_live => None,
            _ => self.pem(&url, &set.certificate_file, "CERTIFICATE")?.zip(self.pem(
                &url,
                &set.key_file,
                "PRIVATE KEY",
            )?),
        };
        Ok(RabbitPlan {
            publishes_manifests: set.publish_actor_manifests.unwrap_or(true),
            prefetch: self.number(&set.prefetch, 1..=u16::MAX.into(), 2000)? as u16,
            message_bytes_max: self.size(&set.message_bytes_max, 1 << 12..=1 << 29, 16 << 20)?,
            queues: Queues { ingest, update, updated, facts, events },
            keys: self.routing_keys(&set.routing)?,
            url,
            role,
            star_authority,
            partitions,
            tls,
            exchanges,
        })
    }

    /// The values of a table whose keys, and their defaults, are `known`. No two may be the same.
    fn names<const N: usize>(
        &self,
        set: &BTreeMap<Name, Name>,
        known: [(&str, &str); N],
    ) -> Linked<[String; N]> {
        let all =
            known.map(|(key, usual)| set.get(key).map_or(usual, |it| it.get_ref()).to_owned());
        for (key, value) in set {
            let text = value.get_ref();
            if known.iter().all(|it| it.0 != key.get_ref()) {
                return self.unknown(key, "a setting", known.map(|it| it.0));
            } else if !(1..=NAME_BYTES_MAX).contains(&text.len())
                || !text.bytes().all(|it| it.is_ascii_graphic() && !b"*#/".contains(&it))
            {
                return self.refuse(
                    value.span(),
                    "is not a name for RabbitMQ",
                    "use up to 120 letters, digits and `.-_:`",
                );
            } else if all.iter().filter(|it| *it == text).count() > 1 {
                return self.refuse(
                    value.span(),
                    "is the same as another in its table",
                    "give each its own; docs/rabbitmq.md has the defaults",
                );
            }
        }
        Ok(all)
    }

    fn routing_keys(&self, set: &BTreeMap<Name, Name>) -> Linked<RoutingKeys> {
        let mut templates = Vec::<Template>::new();
        for (text, (key, usual)) in self.names(set, ROUTING)?.into_iter().zip(ROUTING) {
            let place = &usual[usual.find('{').expect("each has one")..];
            let is_word =
                text.split('.').any(|word| word == place) && text.matches('{').count() == 1;
            let Some((before, after)) = text.split_once(place).filter(|_| is_word) else {
                let problem = format!("needs `{place}` as one of its words");
                return self.refuse(set[key].span(), problem, format!("write it like \"{usual}\""));
            };
            templates.push(Template { before: before.into(), after: after.into() });
        }
        // A queue that heard the node's own messages as requests would make a loop.
        for (bound, sent) in (0..4).flat_map(|bound| (0..5).map(move |sent| (bound, sent))) {
            let (Template { before, after }, key) = (&templates[bound], templates[sent].fill("x"));
            if bound != sent && key.starts_with(before) && key.ends_with(after) {
                let [bound, sent] = [bound, sent].map(|it| ROUTING[it].0);
                let written = set.get(bound).or(set.get(sent)).expect("the defaults differ");
                let problem = format!("makes `{bound}` match the keys of `{sent}`");
                return self.refuse(
                    written.span(),
                    problem,
                    "give each a word that the other lacks",
                );
            }
        }
        let [ingest, update, new, updated, dispatch, event, quarantine] =
            templates.try_into().expect("there are seven");
        Ok(RoutingKeys { ingest, update, new, updated, dispatch, event, quarantine })
    }

    fn couchdb(&self, set: &Couchdb, at: Range<usize>) -> Linked<CouchPlan> {
        let Some(url) = &set.url else {
            return self.refuse(
                at,
                "lacks `url`",
                "add one such as \"http://USER:PASSWORD@HOST:5984\"",
            );
        };
        let name = |written: &Name| {
            CouchPlan::database(written.get_ref())
                .or_else(|fix| self.refuse(written.span(), "is not valid", fix))
        };
        let database = set.database.as_ref().map(name).transpose()?;
        let mut plan = CouchPlan::new(url.get_ref(), database.as_deref())
            .or_else(|fix| self.refuse(url.span(), "is not a database's URL", fix))?;
        plan.events_database =
            set.events_database.as_ref().map_or(Ok(plan.events_database), name)?;
        plan.tls = self.tls(&plan.server, &set.ca_file)?;
        Ok(plan)
    }

    fn tls(&self, url: &Url, ca_file: &File) -> Linked<Tls> {
        Ok(Tls { authorities: self.pem(url, ca_file, "CERTIFICATE")?, identity: None })
    }

    /// The text of a PEM file, which must hold this `sort` of thing.
    fn pem(&self, url: &Url, file: &File, sort: &str) -> Linked<Option<String>> {
        let Some(file) = file else { return Ok(None) };
        let path = self.folder.join(file.get_ref());
        let refuse = |problem: &str| {
            let problem = format!("names {}, which {problem}", path.display());
            self.refuse(
                file.span(),
                problem,
                "name a PEM file; paths start from the folder of this one",
            )
        };
        match read_text(&path) {
            _ if !url.scheme().ends_with('s') => {
                let fix = format!("start `url` with {}s://", url.scheme());
                self.refuse(file.span(), "has no effect without TLS", fix)
            }
            Err(error) => refuse(&error.problem),
            Ok(text) if !text.contains(&format!("{sort}-----")) => {
                refuse(&format!("has no {sort}"))
            }
            Ok(text) => Ok(Some(text)),
        }
    }
}

fn route(name: &str, pattern: Pattern, address: &str, required: Option<bool>) -> TransportPlan {
    TransportPlan {
        required: required.unwrap_or(true),
        ..TransportPlan::new(name, pattern, address)
    }
}

/// Whether a server is on this host.
pub(super) fn is_near(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|it: IpAddr| it.is_loopback())
}

fn exposure(url: &Url) -> Option<String> {
    let (scheme, address) = (url.scheme(), shown(url));
    (!is_near(url) && !scheme.ends_with('s')).then(|| {
        format!("the password and documents go to {address} unencrypted; use {scheme}s://")
    })
}
