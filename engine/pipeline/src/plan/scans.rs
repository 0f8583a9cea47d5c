//! Bug-bounty programs and their tools, as they are planned: `[programs]` and `[tools]`.

use super::link::Linked;
use super::stack::{RabbitPlan, Role, Template};
use super::transport::{Pattern, TransportPlan};
use super::{Plan, Purpose};
use crate::Overrides;
use crate::config::Config;
use crate::config::schema::{self, Name, Names};
use serde::{Deserialize, Serialize};
use starplane_codec::quote;
use std::net::{IpAddr, SocketAddr};
use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;
use toml::Spanned;

/// Each tool, the flags that take its target, and its usual arguments and seconds.
pub(super) const TOOLS: [(&str, &[&str], &[&str], u64); 4] = [
    ("subfinder", &["d", "domain"], &["-silent"], 300),
    ("nmap", &[], &["-sV"], 1800),
    ("httpx", &["u", "target"], &["-silent", "-json"], 600),
    ("katana", &["u", "list"], &["-silent", "-jsonl"], 900),
];
/// Flags that would aim a tool at more than its target, or widen a crawl.
const WIDENING: [(&str, &[&str]); 4] = [
    ("subfinder", &["dL", "list"]),
    ("nmap", &["iL", "iR", "resume", "exclude"]),
    ("httpx", &["l", "list", "rr", "request", "tls-probe", "csp-probe", "fr", "follow-redirects"]),
    ("katana", &["ns", "no-scope", "cs", "crawl-scope", "resume"]),
];
pub(super) const RESOLVER: &str = "dns-resolver";
pub(super) const PUBLISH_TIMEOUT: Duration = Duration::from_secs(30);

/// A bug-bounty program.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProgramPlan {
    /// Its name.
    pub name: String,
    /// The datasets of its targets. There is at least one.
    pub datasets: Vec<String>,
    /// What it grants, as that is written.
    pub scope: Vec<String>,
    /// What it excludes.
    pub exclude: Vec<String>,
    /// A platform's export that has more of both, and the program's handle in that.
    pub export: Option<(PathBuf, String)>,
    /// How many of its tools may run at once.
    pub runs_max: usize,
    /// How many may start in a minute.
    pub runs_per_minute: usize,
}

/// An actor's queue, if its work comes from RabbitMQ.
#[derive(Clone)]
pub struct Inlet {
    /// Its name.
    pub queue: String,
    /// How many deliveries are held unsettled.
    pub prefetch: u16,
    /// How long a batch of the actor's outputs has to be confirmed, over all attempts.
    pub publish_timeout: Duration,
}

/// A program that is run on targets.
#[derive(Clone)]
pub struct ToolPlan {
    /// Its actor's name.
    pub name: &'static str,
    /// Its file.
    pub bin: PathBuf,
    /// Its first arguments.
    pub args: Vec<String>,
    /// How long a run may take.
    pub timeout: Duration,
    /// How many may run at once.
    pub workers: usize,
    /// Where its targets come from.
    pub inlet: Inlet,
}

impl ToolPlan {
    /// The argument that stands for the target.
    pub const TARGET: &str = "{target}";
}

/// The resolver of names.
#[derive(Clone)]
pub struct ResolverPlan {
    /// The servers to ask, unless those are the system's.
    pub nameservers: Vec<SocketAddr>,
    /// How long a look-up may take.
    pub timeout: Duration,
    /// Where its domains come from.
    pub inlet: Inlet,
}

/// How work comes from RabbitMQ and goes back to it.
#[derive(Clone)]
pub struct Queued {
    /// The keys that each tool's queue is bound to.
    pub target_keys: Vec<Template>,
    /// The types of the exchanges of documents and of events.
    pub exchange_types: [String; 2],
    /// How often a batch is tried, and the waits between. The last wait repeats.
    pub attempts_max: usize,
    /// See `attempts_max`.
    pub retry_delays: Vec<Duration>,
    /// How long one attempt has to be confirmed.
    pub confirm_timeout: Duration,
}

/// All that the route `scans` does.
#[derive(Clone)]
pub struct ScanPlan {
    /// The tools that are enabled.
    pub tools: Vec<ToolPlan>,
    /// The resolver, if it is.
    pub resolver: Option<ResolverPlan>,
    /// Unless its work comes from the node's own log.
    pub queued: Option<Queued>,
    /// The starplane that watches over each run, if tools may be run at all.
    pub warden: Option<PathBuf>,
}

impl ScanPlan {
    /// The name of the route.
    pub const ROUTE: &str = "scans";
}

impl Queued {
    fn usual(broker: &RabbitPlan) -> Self {
        let legacy = Template { before: "actors.".into(), after: ".new.target".into() };
        Self {
            target_keys: vec![legacy, broker.keys.dispatch.clone()],
            exchange_types: ["topic", "topic"].map(String::from),
            attempts_max: 3,
            retry_delays: [1, 2, 4].map(Duration::from_secs).into(),
            confirm_timeout: PUBLISH_TIMEOUT,
        }
    }
}

fn texts(names: &Names) -> Vec<String> {
    names.iter().flat_map(Spanned::get_ref).map(|it| it.get_ref().clone()).collect()
}

impl Config {
    pub(super) fn link_scans(&self, plan: &mut Plan, overrides: &Overrides) -> Linked<()> {
        plan.programs = self.programs()?;
        let scans = match &self.bbpd {
            Some(file) => Some(self.link_bbpd(file, plan, overrides)?),
            None => self.tools(plan)?,
        };
        let Some((scans, at)) = scans.filter(|_| plan.names_actor("bbp")) else { return Ok(()) };
        if overrides.purpose == Purpose::Host {
            return self.refuse(at, "needs a store, and a host has none", "remove it");
        } else if plan.programs.is_empty() {
            let fix = "add these lines, with the dataset of your targets and all that you may test: \
                       [programs.DATASET] scope = [\"*.example.com\", \"192.0.2.0/28\"] exclude = []";
            return self.refuse(at, "would run tools, and no program gives them a scope", fix);
        }
        let address = plan.rabbitmq.as_ref().filter(|_| scans.queued.is_some());
        let address = address.map_or("the log".into(), |it| super::stack::shown(&it.url));
        let mut route = TransportPlan::new(ScanPlan::ROUTE, Pattern::Scanner, &address);
        route.supervision.stop_timeout += plan.drain_timeout;
        route.resolves = scans.resolver.is_some() && scans.queued.is_none();
        plan.transports.push(route);
        plan.scans = Some(scans);
        Ok(())
    }

    fn programs(&self) -> Linked<Vec<ProgramPlan>> {
        let mut all = Vec::<ProgramPlan>::new();
        for (name, set) in &self.node.programs {
            let (text, is_plain) =
                (name.get_ref(), |it: char| it.is_ascii_lowercase() || it.is_ascii_digit());
            let datasets = Some(texts(&set.datasets))
                .filter(|it| !it.is_empty())
                .unwrap_or(vec![text.clone()]);
            if text.len() > 128
                || !text.starts_with(is_plain)
                || !text.chars().all(|it| is_plain(it) || "._:-".contains(it))
            {
                let fix = "use up to 128 lower-case letters, digits and `._:-`, and name its `datasets` apart";
                return self.refuse(name.span(), "is not a program's name", fix);
            } else if set.scope.is_none() && set.export.is_none() {
                return self.refuse(
                    name.span(),
                    "has no scope",
                    "add `scope = [\"*.example.com\"]`, or `export`",
                );
            } else if let Some(other) =
                all.iter().find(|it| it.datasets.iter().any(|it| datasets.contains(it)))
            {
                let problem = format!("shares a dataset with the program `{}`", other.name);
                return self.refuse(
                    name.span(),
                    problem,
                    "give each its own, since a target's dataset says whose it is",
                );
            }
            let handle = set.handle.as_ref().map_or(text, Spanned::get_ref);
            let path = |it: &Spanned<PathBuf>| self.folder.join(it.get_ref());
            all.push(ProgramPlan {
                name: text.clone(),
                scope: texts(&set.scope),
                exclude: texts(&set.exclude),
                export: set
                    .export
                    .as_ref()
                    .map(|it| (std::path::absolute(path(it)).unwrap_or(path(it)), handle.clone())),
                runs_max: self.size(&set.runs_max, 1..=1024, 8)?,
                runs_per_minute: self.size(&set.runs_per_minute, 1..=100_000, 600)?,
                datasets,
            });
        }
        Ok(all)
    }

    /// What `[tools]` enables, and where the first of those is written.
    fn tools(&self, plan: &Plan) -> Linked<Option<(ScanPlan, Range<usize>)>> {
        let worker = plan.rabbitmq.as_ref().filter(|it| it.role == Role::Worker);
        let mut scans = ScanPlan {
            tools: Vec::new(),
            resolver: None,
            queued: worker.map(Queued::usual),
            warden: None,
        };
        for (name, set) in &self.node.tools {
            let (actor, is_resolver) = (name.get_ref(), name.get_ref() == RESOLVER);
            let inlet = self.inlet(actor, &set.queue, &set.prefetch, PUBLISH_TIMEOUT)?;
            let stray = match is_resolver {
                true => set
                    .bin
                    .as_ref()
                    .map(Spanned::span)
                    .or(set.args.as_ref().map(Spanned::span))
                    .or(set.workers.as_ref().map(Spanned::span)),
                false => set.nameservers.as_ref().map(Spanned::span),
            };
            if let Some(at) = stray {
                return self.refuse(at, format!("is not a setting of `{actor}`"), "remove it");
            } else if is_resolver {
                let timeout = self.time(&set.timeout_ms, Duration::from_secs(5))?;
                scans.resolver = Some(ResolverPlan {
                    nameservers: self.nameservers(&set.nameservers)?,
                    timeout,
                    inlet,
                });
                continue;
            }
            let Some(&(name, _, usual, seconds)) = TOOLS.iter().find(|it| it.0 == actor) else {
                return self.unknown(name, "a tool", TOOLS.iter().map(|it| it.0).chain([RESOLVER]));
            };
            let bin = set.bin.as_ref().map_or(name.into(), |it| it.get_ref().clone());
            scans.tools.push(ToolPlan {
                bin: if bin.components().count() > 1 { self.folder.join(bin) } else { bin },
                args: self
                    .arguments(name, &set.args)?
                    .unwrap_or(usual.iter().map(|&it| it.into()).collect()),
                timeout: self.time(&set.timeout_ms, Duration::from_secs(seconds))?,
                workers: self.size(&set.workers, 1..=256, 2)?,
                name,
                inlet,
            });
        }
        Ok(self.node.tools.keys().next().map(|first| (scans, first.span())))
    }

    pub(super) fn inlet(
        &self,
        actor: &str,
        queue: &Option<Name>,
        prefetch: &schema::Number,
        publish_timeout: Duration,
    ) -> Linked<Inlet> {
        let (what, usual) = if actor == RESOLVER { ("domains", 5) } else { ("targets", 1) };
        if let Some(unfit) = queue.as_ref().filter(|it| !(1..=255).contains(&it.get_ref().len())) {
            return self.refuse(unfit.span(), "is not a queue's name", "use from 1 to 255 bytes");
        }
        let queue =
            queue.as_ref().map_or_else(|| format!("bbp.{actor}.{what}"), |it| it.get_ref().clone());
        Ok(Inlet {
            queue,
            prefetch: self.number(prefetch, 1..=1024, usual)? as u16,
            publish_timeout,
        })
    }

    pub(super) fn nameservers(&self, written: &Names) -> Linked<Vec<SocketAddr>> {
        let address = |it: &Name| {
            let parsed = it
                .get_ref()
                .parse()
                .or_else(|_| it.get_ref().parse().map(|ip: IpAddr| (ip, 53).into()));
            parsed.or_else(|_| {
                self.refuse(
                    it.span(),
                    "is not a server's address",
                    "write an IP address, with a port if that is not 53",
                )
            })
        };
        written.iter().flat_map(Spanned::get_ref).map(address).collect()
    }

    /// Refuses arguments that would take a tool past the target that was checked.
    pub(super) fn arguments(&self, tool: &str, written: &Names) -> Linked<Option<Vec<String>>> {
        let Some(all) = written.as_ref().map(Spanned::get_ref) else { return Ok(None) };
        let aims = TOOLS.iter().find(|it| it.0 == tool).map_or(&[][..], |it| it.1);
        let widening = WIDENING.iter().find(|it| it.0 == tool).map_or(&[][..], |it| it.1);
        for (at, argument) in all.iter().enumerate() {
            let text = argument.get_ref();
            let flag = text
                .strip_prefix('-')
                .and_then(|it| it.trim_start_matches('-').split('=').next())
                .unwrap_or_default();
            let is_aimed = !text.contains('=')
                && all.get(at + 1).is_some_and(|it| it.get_ref() == ToolPlan::TARGET);
            if widening.contains(&flag) || aims.contains(&flag) && !is_aimed {
                let problem = format!(
                    "has {}, which would take {tool} past the scope that is checked",
                    quote(text)
                );
                let fix = "remove it; a target is added, or takes the place of an argument \"{target}\", and exclusions belong to a program";
                return self.refuse(argument.span(), problem, fix);
            }
        }
        Ok(Some(texts(written)))
    }
}
