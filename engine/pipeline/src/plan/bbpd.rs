//! Linking star-bbpd's `config.toml`: a node that only runs tools, beside a stack's broker.

use super::link::Linked;
use super::scans::{PUBLISH_TIMEOUT, Queued, RESOLVER, ResolverPlan, ScanPlan, TOOLS, ToolPlan};
use super::stack::{RabbitPlan, Role, Template};
use super::{Overrides, Plan};
use crate::config::Config;
use crate::config::bbpd::{File, Seconds};
use crate::config::schema::{Name, Rabbitmq};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use std::ops::Range;
use std::time::Duration;

const DAY_SECONDS: f64 = 86_400.0;
const NAME_BYTES_MAX: usize = 200;

impl Config {
    /// Returns where the first actor is enabled too.
    pub(super) fn link_bbpd(
        &self,
        file: &File,
        plan: &mut Plan,
        overrides: &Overrides,
    ) -> Linked<(ScanPlan, Range<usize>)> {
        let (service, dns, mut tools) = (file.service.get_ref(), &file.dns_resolver, Vec::new());
        plan.drain_timeout =
            self.seconds(&service.shutdown_timeout_sec, Duration::from_secs(60))?;
        (plan.rabbitmq, plan.http.listen) = (Some(self.bbpd_broker(file)?), overrides.listen);
        if !file.ignored.is_empty() {
            plan.notes.push(format!("these keys are ignored: {}", file.ignored.join(", ")));
        }
        for (written, actor) in file.actors.iter().filter(|it| it.1.enabled) {
            let Some(&(name, ..)) = TOOLS.iter().find(|it| it.0 == written.get_ref()) else {
                plan.notes.push(format!(
                    "starplane has no actor `{written}`, so its targets stay in their queue"
                ));
                continue;
            };
            let Some(tool) = file.tools.get(name) else {
                return self.refuse(
                    written.span(),
                    "is enabled, and has no tool",
                    format!("add `[tools.{name}]`"),
                );
            };
            let publish_timeout = self.seconds(&tool.publish_timeout_sec, PUBLISH_TIMEOUT)?;
            tools.push(ToolPlan {
                bin: tool.bin.clone().unwrap_or(name.into()),
                args: self.arguments(name, &tool.args)?.unwrap_or_default(),
                timeout: self.seconds(&tool.timeout_sec, Duration::from_secs(300))?,
                workers: self.size(&service.tool_pool_size, 1..=256, 2)?,
                inlet: self.inlet(name, &actor.queue, &actor.prefetch, publish_timeout)?,
                name,
            });
        }
        let resolver = dns.enabled.then(|| {
            let publish_timeout = self.seconds(&dns.publish_timeout_sec, PUBLISH_TIMEOUT)?;
            Ok(ResolverPlan {
                nameservers: self.nameservers(&dns.nameservers)?,
                timeout: self.seconds(&dns.timeout_sec, Duration::from_secs(5))?,
                inlet: self.inlet(RESOLVER, &dns.queue, &dns.prefetch, publish_timeout)?,
            })
        });
        if tools.is_empty() && resolver.is_none() {
            let fix =
                "enable subfinder, nmap, httpx or katana under `[actors]`, or `[dns_resolver]`";
            return self.refuse(file.service.span(), "has no actor that starplane can run", fix);
        }
        let first = file
            .actors
            .iter()
            .find(|it| it.1.enabled)
            .map_or(file.service.span(), |it| it.0.span());
        Ok((
            ScanPlan {
                tools,
                resolver: resolver.transpose()?,
                queued: Some(self.bbpd_queues(file)?),
                warden: None,
            },
            first,
        ))
    }

    fn seconds(&self, setting: &Seconds, usual: Duration) -> Linked<Duration> {
        match setting {
            None => Ok(usual),
            Some(it) if *it.get_ref() > 0.0 && *it.get_ref() <= DAY_SECONDS => {
                Ok(Duration::from_secs_f64(*it.get_ref()))
            }
            Some(it) => self.refuse(
                it.span(),
                "is out of range",
                "choose more than 0 seconds, and up to 86400",
            ),
        }
    }

    fn template(&self, written: &Name, place: &str) -> Linked<Template> {
        match written
            .get_ref()
            .split_once(place)
            .filter(|_| written.get_ref().len() <= NAME_BYTES_MAX)
        {
            Some((before, after)) => Ok(Template { before: before.into(), after: after.into() }),
            None => self.refuse(
                written.span(),
                format!("needs `{place}`"),
                "put that where the word belongs, in up to 200 bytes",
            ),
        }
    }

    fn bbpd_broker(
        &self,
        File { service, documents, events, routing, .. }: &File,
    ) -> Linked<RabbitPlan> {
        let escaped = |it: &Option<String>, usual| {
            utf8_percent_encode(it.as_deref().unwrap_or(usual), NON_ALPHANUMERIC).to_string()
        };
        let [user, password, vhost] = [
            (&documents.username, "guest"),
            (&documents.password, "guest"),
            (&documents.vhost, "/"),
        ]
        .map(|(it, usual)| escaped(it, usual));
        let (host, heartbeat) = (
            documents.host.get_ref(),
            self.number(&documents.heartbeat_sec, 0..=u16::MAX.into(), 30)?,
        );
        let host = if host.contains(':') { format!("[{host}]") } else { host.clone() };
        let url = format!(
            "amqp://{user}:{password}@{host}:{}/{vhost}?heartbeat={heartbeat}",
            documents.port
        );
        let named = |key: &str, value: &Name| (Name::new(value.span(), key.into()), value.clone());
        let authority = service.get_ref().star_authority.clone();
        let set = Rabbitmq {
            url: Some(Name::new(documents.host.span(), url)),
            role: Some(Role::Worker),
            star_authority: authority
                .or(Some(Name::new(service.span(), "bbpd.starintel.actor".into()))),
            publish_actor_manifests: service.get_ref().publish_actor_manifests,
            exchanges: [named("documents", &documents.exchange), named("events", &events.exchange)]
                .into(),
            ..Rabbitmq::default()
        };
        let mut broker = self.rabbitmq(&set, service.span(), true)?;
        let keys = &mut broker.keys;
        keys.ingest = self.template(&routing.document_ingest_key, "{dtype}")?;
        keys.new = self.template(&routing.document_new_key, "{dtype}")?;
        keys.event = self.template(&routing.event_key, "{eventType}")?;
        // A strict server announces updates on the key that star-bbpd asks for them on.
        keys.updated = self.template(&routing.document_update_key, "{dtype}")?;
        keys.update = Template {
            before: keys.updated.before.replace("updated.", "update."),
            ..keys.updated.clone()
        };
        Ok(broker)
    }

    fn bbpd_queues(
        &self,
        File { service, documents, events, routing, .. }: &File,
    ) -> Linked<Queued> {
        let (service, keys) = (
            service.get_ref(),
            std::iter::once(&routing.target_key).chain(&routing.target_dispatch_key),
        );
        let delays = match &service.publisher_retry_delays_sec {
            None => &[1.0, 2.0, 4.0][..],
            Some(all)
                if !all.get_ref().is_empty()
                    && all.get_ref().iter().all(|it| (0.0..=DAY_SECONDS).contains(it)) =>
            {
                all.get_ref()
            }
            Some(all) => {
                return self.refuse(
                    all.span(),
                    "is not a list of waits",
                    "write seconds, such as [1, 2, 4]",
                );
            }
        };
        Ok(Queued {
            target_keys: keys.map(|it| self.template(it, "{actor}")).collect::<Linked<_>>()?,
            exchange_types: [&documents.exchange_type, &events.exchange_type]
                .map(|it| it.clone().unwrap_or("topic".into())),
            attempts_max: self.size(&service.publisher_max_retries, 1..=1000, 3)?,
            retry_delays: delays.iter().copied().map(Duration::from_secs_f64).collect(),
            confirm_timeout: self
                .seconds(&service.publish_settlement_timeout_sec, PUBLISH_TIMEOUT)?,
        })
    }
}
