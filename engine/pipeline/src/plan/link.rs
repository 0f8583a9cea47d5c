//! From a [`Config`] to a [`Plan`]: the node's own settings, its domains and its cores.

use super::{DomainPlan, HttpPlan, Overrides, Plan, Purpose};
use crate::config::schema::{self, Amount, Cpus, Name, Number};
use crate::config::{Config, ConfigError, choose_from};
use crate::transform::Aggregate;
use starplane_codec::{Contract, Limits};
use starplane_runtime::supervision::Policy;
use starplane_runtime::{CoreError, CoreMap, CpuList, DomainWish, Host, Problem, Role, Wishes};
use starplane_store::Options;
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::{Range, RangeInclusive};
use std::time::Duration;

/// One reader feeds about this many executors; more would only wait for it.
const BATCH_CPUS_DEFAULT: usize = 8;
/// Any executor can validate, so with a small share that work drifts to those that have time. A
/// node gives it more, so that a saturated domain does not keep other domains' senders waiting.
const BATCH_VALIDATION_SHARES: usize = 10;
const VALIDATION_SHARES: usize = 200;
const DAY_MS: u64 = 24 * 60 * 60 * 1000;

pub(super) type Linked<T> = Result<T, ConfigError>;

pub(super) const NAMES: &str = "use a name of up to 40 lower-case letters, digits and hyphens";

/// Whether a name can stand in a path, a metric and a file's name as it is.
pub(crate) fn is_name(name: &str) -> bool {
    (1..=40).contains(&name.len())
        && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
}

impl Plan {
    /// Checks a configuration, and works out all that follows from it on `host`. This starts
    /// nothing and changes nothing.
    pub fn link(config: &Config, host: &Host, overrides: &Overrides) -> Linked<Self> {
        let (domains, cores) = config.domains(host, overrides)?;
        let mut plan = Self {
            data_dir: overrides.data_dir.clone().unwrap_or_else(|| config.data_dir()),
            limits: config.document_limits(overrides)?,
            store: config.store_options(overrides)?,
            http: config.http(overrides)?,
            drain_timeout: config.time(&config.node.drain_timeout_ms, Duration::from_secs(30))?,
            actors: config.actors(&domains, &cores)?,
            aggregate: config.aggregate()?,
            validation_shares: if overrides.is_batch {
                BATCH_VALIDATION_SHARES
            } else {
                VALIDATION_SHARES
            },
            is_batch: overrides.is_batch,
            catalog: config.catalog.clone(),
            contract: Contract::starintel().into(),
            blueprint: config.blueprint.clone(),
            transports: Vec::new(),
            rabbitmq: None,
            couchdb: None,
            programs: Vec::new(),
            scans: None,
            services: Default::default(),
            origin: config.origin.clone(),
            notes: Vec::new(),
            routing_digest: 0,
            tables: Vec::new(),
            table_of: Default::default(),
            domains,
            cores,
        };
        config.link_routes(&mut plan)?;
        config.check_cycles(&plan)?;
        config.link_stack(&mut plan, overrides)?;
        config.link_scans(&mut plan, overrides)?;
        config.link_transports(&mut plan, overrides)?;
        config.link_sources(&mut plan, overrides)?;
        config.link_services(&mut plan, overrides)?;
        for actor in &plan.actors {
            let unheard =
                actor.sends_to.iter().filter(|to| plan.actors.iter().all(|it| it.id != **to));
            plan.notes.extend(
                unheard.map(|to| format!("{} sends messages to {to}, which is disabled", actor.id)),
            );
        }
        if let Some(listen) = plan.http.listen.filter(|listen| !listen.ip().is_loopback()) {
            plan.notes.push(format!(
                "HTTP on {listen} is open to other hosts, and is not encrypted; \
                 put a TLS proxy before it"
            ));
        }
        Ok(plan)
    }
}

impl Config {
    pub(super) fn refuse<T>(
        &self,
        at: Range<usize>,
        problem: impl Into<String>,
        fix: impl Into<String>,
    ) -> Linked<T> {
        Err(self.sources.error(at, problem.into(), fix))
    }

    /// Refuses a name that is not among `known`, which are of this `sort`.
    pub(super) fn unknown<'a, T>(
        &self,
        name: &Name,
        sort: &str,
        known: impl IntoIterator<Item = &'a str>,
    ) -> Linked<T> {
        let (text, fix) = (name.get_ref(), choose_from(name.get_ref(), known));
        self.refuse(name.span(), format!("names `{text}`, which is not {sort}"), fix)
    }

    pub(super) fn number(
        &self,
        setting: &Number,
        range: RangeInclusive<u64>,
        default: u64,
    ) -> Linked<u64> {
        let Some(setting) = setting else { return Ok(default) };
        let problem = match *setting.get_ref() {
            Amount::Plain(number) | Amount::Size(number) if range.contains(&number) => {
                return Ok(number);
            }
            Amount::Plain(number @ 1..) | Amount::Size(number @ 1..) => {
                format!("cannot be {number}")
            }
            Amount::Other => "is neither a number nor a size such as \"64MiB\"".into(),
            _ => "must set a bound".into(),
        };
        let (first, last) = range.into_inner();
        let fix = format!("choose from {first} to {last}, or remove it to have {default}");
        self.refuse(setting.span(), problem, fix)
    }

    pub(super) fn size(
        &self,
        setting: &Number,
        range: RangeInclusive<usize>,
        default: usize,
    ) -> Linked<usize> {
        let range = *range.start() as u64..=*range.end() as u64;
        Ok(self.number(setting, range, default as u64)? as usize)
    }

    pub(super) fn time(&self, setting: &Number, default: Duration) -> Linked<Duration> {
        if let Some(text) =
            setting.as_ref().filter(|it| matches!(it.get_ref(), Amount::Size(_) | Amount::Other))
        {
            return self.refuse(
                text.span(),
                "is not a number",
                "write milliseconds, such as 30000",
            );
        }
        Ok(Duration::from_millis(self.number(setting, 1..=DAY_MS, default.as_millis() as u64)?))
    }

    pub(super) fn policy(&self, settings: &schema::Supervision) -> Linked<Policy> {
        let default = Policy::default();
        let restarts =
            self.number(&settings.restarts_max, 0..=10_000, default.restarts_max.into())?;
        let backoff_min = self.time(&settings.backoff_min_ms, default.backoff_min)?;
        let backoff_max =
            self.time(&settings.backoff_max_ms, default.backoff_max.max(backoff_min))?;
        if let Some(setting) =
            settings.backoff_max_ms.as_ref().filter(|_| backoff_max < backoff_min)
        {
            return self.refuse(
                setting.span(),
                "is less than `backoff_min_ms`",
                "raise it, or lower that",
            );
        }
        Ok(Policy {
            strategy: settings.strategy,
            restarts_max: restarts as u32,
            window: self.time(&settings.window_ms, default.window)?,
            backoff_min,
            backoff_max,
            start_timeout: self.time(&settings.start_timeout_ms, default.start_timeout)?,
            stop_timeout: self.time(&settings.stop_timeout_ms, default.stop_timeout)?,
        })
    }

    fn document_limits(&self, overrides: &Overrides) -> Linked<Limits> {
        let (set, default, most) = (&self.node.limits, Limits::default(), Limits::CEILING);
        let bytes = self.size(&set.document_bytes_max, 1..=most.bytes_max, default.bytes_max)?;
        let depth = self.number(
            &set.document_depth_max,
            2..=most.depth_max.into(),
            default.depth_max.into(),
        )?;
        Ok(Limits {
            bytes_max: overrides.document_bytes_max.unwrap_or(bytes),
            depth_max: overrides.document_depth_max.unwrap_or(depth as u32),
        })
    }

    fn store_options(&self, overrides: &Overrides) -> Linked<Options> {
        let (setting, default) = (&self.node.limits.quarantine_bytes_max, Options::default());
        let bytes = self.number(setting, 0..=1 << 50, default.quarantine_bytes_max)?;
        Ok(Options {
            quarantine_bytes_max: overrides.quarantine_bytes_max.unwrap_or(bytes),
            ..default
        })
    }

    fn aggregate(&self) -> Linked<Aggregate> {
        let (set, default) = (&self.node.limits, Aggregate::default());
        Ok(Aggregate {
            input_bytes: self.size(
                &set.transform_input_bytes_max,
                1..=1 << 30,
                default.input_bytes,
            )?,
            outputs: self.size(&set.derived_outputs_max, 1..=1 << 20, default.outputs)?,
            output_bytes: self.size(&set.derived_bytes_max, 1..=1 << 28, default.output_bytes)?,
            time: self.time(&set.transform_deadline_ms, default.time)?,
        })
    }

    fn http(&self, overrides: &Overrides) -> Linked<HttpPlan> {
        let (set, mut listen) = (&self.node.http, SocketAddr::from((Ipv4Addr::LOCALHOST, 5000)));
        if let Some(text) = &set.listen {
            let fix = "write an IP address and a port, such as \"127.0.0.1:5000\"";
            let parsed = text.get_ref().replace("localhost:", "127.0.0.1:").parse();
            listen = parsed.or_else(|_| self.refuse(text.span(), "is not an address", fix))?;
        }
        Ok(HttpPlan {
            listen: overrides.listen.or(set.enabled.unwrap_or(true).then_some(listen)),
            connections_max: self.size(&set.connections_max, 1..=1 << 16, 512)?,
            idle_timeout: self.time(&set.idle_timeout_ms, Duration::from_secs(60))?,
        })
    }

    /// Every domain that the program has, in the order that it declares them.
    pub(super) fn declared_domains(&self) -> Vec<(&Name, &schema::Domain)> {
        let domains = self.node.domains.iter();
        let mut domains: Vec<_> =
            domains.filter(|it| self.sources.is_built_in(it.0.span())).collect();
        domains.sort_by_key(|(name, _)| name.span().start);
        domains
    }

    fn domains(&self, host: &Host, overrides: &Overrides) -> Linked<(Vec<DomainPlan>, CoreMap)> {
        let mut enabled = self.declared_domains();
        for (name, domain) in &self.node.domains {
            if !self.sources.is_built_in(name.span()) || !is_name(name.get_ref()) {
                return self.unknown(name, "a domain", enabled.iter().map(|it| &**it.0.get_ref()));
            }
            let lifted = domain.restricted.as_ref().filter(|restricted| !restricted.get_ref());
            if let Some(lifted) = lifted.filter(|it| !self.sources.is_built_in(it.span())) {
                let fix = "remove it; give the scope `documents:restricted` to keys that need it";
                return self.refuse(lifted.span(), "can only be turned on", fix);
            }
        }
        enabled.retain(|(_, domain)| domain.enabled.unwrap_or(true));
        let cores = self.cores(&enabled, host, overrides)?;
        let domains = enabled.iter().zip(&cores.domains).map(|((name, domain), cores)| {
            Ok(DomainPlan {
                name: name.get_ref().clone(),
                cores: cores.clone(),
                restricted: domain.is_restricted(),
                transport: None,
                required: domain.required.unwrap_or(true),
                supervision: self.policy(&domain.supervision)?,
            })
        });
        Ok((domains.collect::<Linked<_>>()?, cores))
    }

    fn cores(
        &self,
        domains: &[(&Name, &schema::Domain)],
        host: &Host,
        overrides: &Overrides,
    ) -> Linked<CoreMap> {
        let (set, named) = (&self.node.cores, |cpus: &Cpus| cpus.clone().map(|it| it.into_inner()));
        let wish = |(_, domain): &(_, &schema::Domain)| {
            Ok(DomainWish {
                cores: named(&domain.cores),
                weight: self.size(&domain.weight, 1..=100, 1)?,
            })
        };
        let wishes = Wishes {
            control: set.control.as_ref().map(|cpu| *cpu.get_ref()),
            bridges: named(&set.bridges),
            store: named(&set.store),
            services: named(&set.services),
            domains: domains.iter().map(wish).collect::<Linked<_>>()?,
            cpus_max: overrides.cpus_max.or(overrides.is_batch.then_some(BATCH_CPUS_DEFAULT)),
            share: overrides.is_batch || overrides.purpose == Purpose::Host,
            fold: set.fold,
        };
        CoreMap::plan(host, &wishes).or_else(|CoreError { role, problem }| {
            let at = match role {
                Role::Control => set.control.as_ref().map(|it| it.span()),
                Role::Bridges => set.bridges.as_ref().map(|it| it.span()),
                Role::Store => set.store.as_ref().map(|it| it.span()),
                Role::Services => set.services.as_ref().map(|it| it.span()),
                Role::Domain(domain) => domains[domain].1.cores.as_ref().map(|it| it.span()),
            };
            let choice = match &problem {
                Problem::Unusable { usable, .. } => format!("choose from {}", CpuList(usable)),
                Problem::Control(_) => "choose other CPUs".into(),
                Problem::Empty | Problem::Repeated(_) => "name each CPU once".into(),
            };
            let fix = format!("{choice}, or remove the setting to have it planned");
            self.refuse(at.expect("only named CPUs are refused"), problem.to_string(), fix)
        })
    }
}

impl schema::Domain {
    pub(super) fn is_restricted(&self) -> bool {
        self.restricted.as_ref().is_some_and(|restricted| *restricted.get_ref())
    }
}
