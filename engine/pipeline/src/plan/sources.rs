//! Linking `[[sources]]`: live feeds in other formats than StarIntel's.

use super::link::{Linked, NAMES, is_name};
use super::stack::{server_url, shown};
use super::stack_links::is_near;
use super::transport::{Pattern, TransportPlan};
use super::{Overrides, Plan, Purpose};
use crate::config::Config;
use crate::config::schema::{Name, Number, Source};
use crate::{Decoding, Framing, Reading, Timing};
use std::net::SocketAddr;
use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;
use toml::Spanned;
use url::Url;

/// Each has a thread.
const SOURCES_MAX: usize = 1024;
const WAYS: &str = "needs one of `connect`, `listen`, `path` and `queue`";

/// Where a source's records come from.
#[derive(Clone)]
pub enum Feed {
    /// A receiver that sends to whoever connects, as `host:port`.
    Tcp(String),
    /// Receivers that send datagrams here.
    Udp(SocketAddr),
    /// Bluesky's Jetstream.
    Jetstream(Url),
    /// A server of Mastodon.
    Mastodon(MastodonFeed),
    /// A log file.
    File(PathBuf),
    /// A queue of the plan's RabbitMQ.
    Queue(String),
}

/// One of a Mastodon server's timelines.
#[derive(Clone)]
pub struct MastodonFeed {
    /// Where its API is.
    pub server: Url,
    /// A user's access token.
    pub token: Option<String>,
    /// The query that chooses its stream.
    pub stream: Vec<(&'static str, String)>,
    /// Where the same statuses are listed.
    pub timeline: Url,
}

/// The settings that say how a route's or a source's input is read.
pub(super) struct ReadingSettings<'a> {
    pub texts: [&'a Option<Name>; 3],
    pub position: &'a Option<Spanned<[f64; 2]>>,
    pub times: [&'a Number; 3],
}

impl ReadingSettings<'_> {
    /// Where the first of them is written.
    pub fn span(&self) -> Option<Range<usize>> {
        let texts = self.texts.into_iter().flatten().map(Spanned::span);
        let times = self.times.into_iter().flatten().map(Spanned::span);
        texts.chain(self.position.iter().map(Spanned::span)).chain(times).next()
    }

    /// Where the one that a complaint speaks of is written.
    fn blamed(&self, complaint: &str) -> Option<Range<usize>> {
        let [format, dataset, sensor] = self.texts.map(|it| it.as_ref().map(Spanned::span));
        let [interval, gap, silence] = self.times.map(|it| it.as_ref().map(Spanned::span));
        let position = self.position.as_ref().map(Spanned::span);
        let names =
            ["position", "interval_ms", "session_gap_ms", "silence_ms", "sensor", "dataset"];
        let mut all = names.into_iter().zip([position, interval, gap, silence, sensor, dataset]);
        all.find_map(|(name, at)| at.filter(|_| complaint.contains(name))).or(format)
    }
}

impl Config {
    /// `sensor` is the sensor's name if the format has one and none is set.
    pub(super) fn decoding(
        &self,
        set: &ReadingSettings,
        sensor: &str,
        timing: Timing,
    ) -> Linked<Option<Decoding>> {
        let [format, dataset, named] = set.texts.map(|it| it.clone().map(Spanned::into_inner));
        let time = |it: &Number| {
            it.as_ref().map(|_| Ok(self.time(it, Duration::ZERO)?.as_millis() as u64)).transpose()
        };
        let [interval_ms, session_gap_ms, silence_ms] = set.times.map(time);
        let mut reading = Reading {
            position: set
                .position
                .as_ref()
                .map(|it| format!("{},{}", it.get_ref()[0], it.get_ref()[1])),
            interval_ms: interval_ms?,
            session_gap_ms: session_gap_ms?,
            silence_ms: silence_ms?,
            sensor: named,
            start: None,
            format,
            dataset,
        };
        let link = |reading: &Reading| {
            let linked = self.catalog.decoding(reading, timing);
            linked.or_else(|fix| {
                self.refuse(set.blamed(&fix).unwrap_or_default(), "cannot be used", fix)
            })
        };
        match link(&reading)? {
            Some(decoding) if decoding.is_stream() && reading.sensor.is_none() => {
                reading.sensor = Some(sensor.into());
                link(&reading)
            }
            decoding => Ok(decoding),
        }
    }

    pub(super) fn link_sources(&self, plan: &mut Plan, overrides: &Overrides) -> Linked<()> {
        for (number, table) in self.node.sources.iter().enumerate() {
            let (set, at) = (table.get_ref(), table.span());
            let Some(name) = &set.name else { return self.refuse(at, "lacks `name`", NAMES) };
            let text = name.get_ref();
            if overrides.purpose == Purpose::Host {
                return self.refuse(at, "needs a store, and a host has none", "remove it");
            } else if number == SOURCES_MAX {
                return self.refuse(
                    name.span(),
                    "is past the limit of 1024 sources",
                    "run another node",
                );
            } else if !is_name(text) {
                return self.refuse(name.span(), "is not a name", NAMES);
            } else if plan.transports.iter().any(|it| it.name == *text) {
                return self.refuse(
                    name.span(),
                    "is already the name of a source or a route",
                    "choose another",
                );
            }
            let reading = ReadingSettings {
                texts: [&set.format, &set.dataset, &set.sensor],
                position: &set.position,
                times: [&set.interval_ms, &set.session_gap_ms, &set.silence_ms],
            };
            let timing = if set.queue.is_some() { Timing::Relayed } else { Timing::Live };
            let Some(decoding) = self.decoding(&reading, text, timing)? else {
                return self.refuse(
                    at,
                    "lacks `format`",
                    "add one, such as `format = \"beast\"`; StarIntel documents need no source",
                );
            };
            let (feed, address) = self.feed((set, at), &decoding, plan)?;
            plan.transports.push(TransportPlan {
                binds: matches!(feed, Feed::Udp(_)),
                required: set.required.as_ref().is_some_and(|it| *it.get_ref()),
                supervision: self.policy(&set.supervision)?,
                timeout: self.time(&set.silence_ms, Duration::from_secs(60))?,
                decoding: Some(decoding),
                feed: Some(feed),
                ..TransportPlan::new(text, Pattern::Source, &address)
            });
        }
        Ok(())
    }

    /// A source's feed, and that feed's address as it may be shown.
    fn feed(
        &self,
        (set, at): (&Source, Range<usize>),
        decoding: &Decoding,
        plan: &Plan,
    ) -> Linked<(Feed, String)> {
        let is_mastodon = decoding.format == "mastodon" && set.connect.is_some();
        if let Some(stray) = set.stream.as_ref().or(set.token.as_ref()).filter(|_| !is_mastodon) {
            return self.refuse(
                stray.span(),
                "is only for a source that connects to Mastodon",
                "remove it",
            );
        }
        match (&set.connect, &set.listen, &set.queue) {
            (None, None, None) if let Some(path) = &set.path => self.file(path, decoding),
            _ if set.path.is_some() => self.refuse(at, WAYS, "set one, and no more"),
            (Some(written), None, None) if is_mastodon => self.mastodon(set, written),
            (Some(written), None, None) if decoding.format == "bluesky" => {
                match server_url(written.get_ref(), ["ws", "wss"]) {
                    Some(url)
                        if url
                            .query_pairs()
                            .any(|it| it.0 == "cursor" && it.1.parse::<u64>().is_err()) =>
                    {
                        let fix = "write microseconds since 1970, or leave it out to begin now";
                        self.refuse(written.span(), "has a `cursor` that is no number", fix)
                    }
                    Some(url) => Ok((Feed::Jetstream(url.clone()), shown(&url))),
                    None => self.refuse(
                        written.span(),
                        "is not a Jetstream's URL",
                        "write \"wss://HOST/subscribe\"",
                    ),
                }
            }
            (Some(written), None, None) | (None, Some(written), None) if !decoding.is_stream() => {
                let problem = format!("is not a way that `{}` comes", decoding.format);
                self.refuse(
                    written.span(),
                    problem,
                    "use `path`, `queue`, HTTP, ZeroMQ or `starplane ingest`",
                )
            }
            (Some(written), None, None) => {
                let address = written.get_ref().trim_start_matches("tcp://");
                let is_port = |it: &str| it.parse().is_ok_and(|port: u16| port > 0);
                match address
                    .rsplit_once(':')
                    .filter(|it| !it.0.is_empty() && !it.0.contains(['/', '@']) && is_port(it.1))
                {
                    Some(_) => Ok((Feed::Tcp(address.into()), format!("tcp://{address}"))),
                    None => self.refuse(
                        written.span(),
                        "is not an address",
                        "write a host and a port, such as \"127.0.0.1:30005\"",
                    ),
                }
            }
            (None, Some(written), None) => {
                match written
                    .get_ref()
                    .trim_start_matches("udp://")
                    .replace("localhost:", "127.0.0.1:")
                    .parse()
                {
                    Err(_) => self.refuse(
                        written.span(),
                        "is not an address for UDP",
                        "write an IP address and a port, such as \"127.0.0.1:10110\"",
                    ),
                    Ok(address) if set.plaintext.as_ref().is_some_and(|it| *it.get_ref()) => {
                        Ok((Feed::Udp(address), format!("udp://{address}")))
                    }
                    Ok(_) => self.refuse(
                        written.span(),
                        "takes frames from anyone who can reach it",
                        "add `plaintext = true`",
                    ),
                }
            }
            (None, None, Some(queue)) => self.queue(queue, plan),
            _ => self.refuse(at, WAYS, "set one, and no more"),
        }
    }

    fn file(&self, written: &Name, decoding: &Decoding) -> Linked<(Feed, String)> {
        let path = PathBuf::from(written.get_ref());
        if decoding.is_stream() || !matches!(decoding.framing(), Framing::Lines | Framing::Headed) {
            let problem = format!("cannot be followed as `{}`, which is no log", decoding.format);
            return self.refuse(written.span(), problem, "use `starplane ingest`");
        } else if !path.is_absolute()
            || path.file_name().is_none()
            || written.get_ref().contains('*')
        {
            return self.refuse(
                written.span(),
                "is not the full path of one file",
                "write one, such as \"/var/log/suricata/eve.json\"",
            );
        }
        Ok((Feed::File(path), written.get_ref().clone()))
    }

    fn queue(&self, written: &Name, plan: &Plan) -> Linked<(Feed, String)> {
        let name = written.get_ref();
        match &plan.rabbitmq {
            None => self.refuse(written.span(), "needs a broker", "add `[rabbitmq]`"),
            Some(broker)
                if !(1..=255).contains(&name.len())
                    || broker.inlets().into_iter().any(|it| it.0 == name) =>
            {
                self.refuse(
                    written.span(),
                    "is not a queue that a source may have",
                    "name one of its own, in up to 255 bytes",
                )
            }
            Some(broker) => Ok((Feed::Queue(name.clone()), shown(&broker.url))),
        }
    }

    fn mastodon(&self, set: &Source, written: &Name) -> Linked<(Feed, String)> {
        let Some(mut server) = server_url(written.get_ref(), ["http", "https"]) else {
            return self.refuse(written.span(), "is not a server's URL", "write \"https://HOST\"");
        };
        if set.token.is_some() && server.scheme() == "http" && !is_near(&server) {
            return self.refuse(written.span(), "would send the token unencrypted", "use https://");
        }
        if let Some(token) =
            set.token.as_ref().filter(|it| !it.get_ref().bytes().all(|it| it.is_ascii_graphic()))
        {
            return self.refuse(
                token.span(),
                "is not an access token",
                "copy it again, without white space",
            );
        }
        server = server.join("/").expect("it has a host");
        let chosen = set.stream.as_ref().map_or("public", |it| it.get_ref());
        let (name, detail, path, query) = match chosen.split_once(':') {
            None if chosen == "public" => (chosen, None, vec!["public"], None),
            None if chosen == "user" => (chosen, None, vec!["home"], None),
            Some(("public", side @ ("local" | "remote"))) => {
                (chosen, None, vec!["public"], Some((side, "true")))
            }
            Some(("tag", tag)) if !tag.is_empty() => {
                ("hashtag", Some(("tag", tag)), vec!["tag", tag], None)
            }
            Some(("list", list)) if !list.is_empty() => {
                ("list", Some(("list", list)), vec!["list", list], None)
            }
            _ => {
                let fix =
                    "choose from public, public:local, public:remote, user, tag:NAME and list:ID";
                return self.refuse(
                    set.stream.as_ref().unwrap_or(written).span(),
                    "is not a stream",
                    fix,
                );
            }
        };
        let mut timeline = server.clone();
        timeline
            .path_segments_mut()
            .expect("it has a host")
            .extend(["api", "v1", "timelines"])
            .extend(path);
        timeline.query_pairs_mut().extend_pairs(query);
        let stream = [("stream", name)]
            .into_iter()
            .chain(detail)
            .map(|(key, it)| (key, it.into()))
            .collect();
        let (token, address) = (set.token.clone().map(Spanned::into_inner), shown(&server));
        Ok((Feed::Mastodon(MastodonFeed { server, token, stream, timeline }), address))
    }
}
