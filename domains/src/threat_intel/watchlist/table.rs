//! The indicators that are watched for, each as a digest of 128 bits. A million take 50 MB.

use crate::paper::Done;
use crate::threat_intel::indicator::{Indicator, Kind};
use crate::threat_intel::marking::Marking;
use hashbrown::HashTable;
use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use std::net::IpAddr;
use xxhash_rust::xxh3::xxh3_128_with_seed;

/// What an alert needs of an indicator.
#[derive(Clone, Copy)]
pub(super) struct Entry {
    /// When it expires, in seconds since the Unix epoch.
    pub until: u32,
    pub percent: u8,
    pub marking: Marking,
}

#[derive(Clone, Copy)]
struct Row {
    digest: [u64; 2],
    until: u32,
    dataset: u16,
    percent: u8,
    marking: Marking,
}

/// What spares most texts most look-ups. Nothing is taken out of it, since it only says where to look.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Guide {
    /// A bit for each [`Kind`].
    kinds: u8,
    /// The lengths of prefixes, for IPv4 and for IPv6.
    pub prefixes: [Vec<u8>; 2],
    datasets: Vec<String>,
}

#[derive(Default)]
pub(super) struct Table {
    pub guide: Guide,
    rows: HashTable<Row>,
    /// A digest of the host of each URL, and of the last two labels of each name. Most names then cost one
    /// look-up, in a table that is small.
    hosts: HashTable<u32>,
}

#[derive(Clone, Copy)]
pub(super) struct Digest([u64; 2]);

impl Digest {
    #[inline]
    pub fn of(kind: Kind, value: &[u8]) -> Self {
        let digest = xxh3_128_with_seed(value, kind as u64);
        Self([digest as u64, (digest >> 64) as u64])
    }

    #[inline]
    pub fn of_network(network: IpNet) -> Self {
        let mut bytes = [network.prefix_len(); 17];
        bytes[..16].copy_from_slice(&match network.network() {
            IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
            IpAddr::V6(address) => address.octets(),
        });
        Self::of(Kind::Range, &bytes)
    }

    fn of_indicator(indicator: &Indicator) -> Self {
        indicator
            .network()
            .map_or_else(|| Self::of(indicator.kind, indicator.value.as_bytes()), Self::of_network)
    }
}

#[inline]
fn spread(host: &u32) -> u64 {
    u64::from(*host) << 32 | u64::from(*host)
}

#[inline]
fn host_digest(kind: Kind, host: &str) -> u32 {
    let labels = if kind == Kind::Url { None } else { host.rmatch_indices('.').nth(1) };
    Digest::of(kind, &host.as_bytes()[labels.map_or(0, |it| it.0 + 1)..]).0[0] as u32
}

impl Table {
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    #[inline]
    pub fn has_any(&self, kind: Kind) -> bool {
        self.guide.kinds >> kind as u8 & 1 == 1
    }

    #[inline]
    pub fn has(&self, Digest(digest): Digest) -> bool {
        self.rows.find(digest[0], |it| it.digest == digest).is_some()
    }

    /// Whether any URL may have this host or, for another `kind`, any indicator a name like it.
    #[inline]
    pub fn may_have(&self, kind: Kind, host: &str) -> bool {
        let digest = host_digest(kind, host);
        self.hosts.find(spread(&digest), |it| *it == digest).is_some()
    }

    /// An indicator's entry in each dataset that has it.
    pub fn entries(&self, indicator: &Indicator) -> impl Iterator<Item = (&str, Entry)> + use<'_> {
        let Digest(digest) = Digest::of_indicator(indicator);
        self.rows.iter_hash(digest[0]).filter(move |it| it.digest == digest).map(
            |&Row { until, dataset, percent, marking, .. }| {
                (&*self.guide.datasets[usize::from(dataset)], Entry { until, percent, marking })
            },
        )
    }

    /// Adds or replaces a dataset's entry, or without one, removes it.
    pub fn set(&mut self, indicator: &Indicator, dataset: &str, entry: Option<Entry>) -> Done {
        let (Digest(digest), Guide { kinds, prefixes, datasets }) =
            (Digest::of_indicator(indicator), &mut self.guide);
        let number = datasets.iter().position(|it| it == dataset).unwrap_or(datasets.len());
        let own = u16::try_from(number).map_err(|_| "too many datasets have indicators")?;
        datasets.extend((number == datasets.len()).then(|| dataset.into()));
        if let Ok(earlier) =
            self.rows.find_entry(digest[0], |it| (it.digest, it.dataset) == (digest, own))
        {
            earlier.remove();
        }
        let Some(Entry { until, percent, marking }) = entry else { return Ok(()) };
        self.rows.insert_unique(
            digest[0],
            Row { digest, until, dataset: own, percent, marking },
            |it| it.digest[0],
        );
        *kinds |= 1 << indicator.kind as u8;
        if let Some(network) = indicator.network() {
            let lengths = &mut prefixes[usize::from(network.addr().is_ipv6())];
            lengths.extend(Some(network.prefix_len()).filter(|it| !lengths.contains(it)));
        } else if let Kind::Domain | Kind::Email | Kind::Url = indicator.kind {
            let place = indicator
                .value
                .split('/')
                .next()
                .and_then(|it| it.rsplit('@').next())
                .unwrap_or_default();
            let host = place
                .strip_prefix('[')
                .map_or_else(|| place.split(':').next(), |it| it.split(']').next());
            for kind in
                [Kind::Domain].into_iter().chain(Some(Kind::Url).filter(|&it| it == indicator.kind))
            {
                let host = host_digest(kind, host.unwrap_or_default());
                self.hosts.entry(spread(&host), |it| *it == host, spread).or_insert(host);
            }
        }
        Ok(())
    }

    /// The guide and the two counts as a line of JSON, then each row, and then each host. Numbers are
    /// little-endian.
    pub fn save(&self, bytes: &mut Vec<u8>) {
        serde_json::to_writer(&mut *bytes, &(&self.guide, self.rows.len(), self.hosts.len()))
            .expect("a Vec takes any write");
        bytes.reserve(1 + size_of::<Row>() * self.rows.len() + 4 * self.hosts.len());
        bytes.push(b'\n');
        for &Row { digest, until, dataset, percent, marking } in &self.rows {
            let rest = u64::from(until)
                | u64::from(dataset) << 32
                | u64::from(percent) << 48
                | (marking as u64) << 56;
            bytes.extend_from_slice(
                [digest[0], digest[1], rest].map(u64::to_le_bytes).as_flattened(),
            );
        }
        self.hosts.iter().for_each(|host| bytes.extend_from_slice(&host.to_le_bytes()));
    }

    pub fn load(bytes: &[u8]) -> Option<Self> {
        let (head, rest) = bytes.split_at(memchr::memchr(b'\n', bytes)? + 1);
        let (guide, rows, hosts): (Guide, usize, usize) = serde_json::from_slice(head).ok()?;
        let (saved_rows, saved_hosts) =
            rest.split_at_checked(rows.checked_mul(size_of::<Row>())?)?;
        let mut table = Self {
            guide,
            rows: HashTable::with_capacity(rows),
            hosts: HashTable::with_capacity(hosts.min(rest.len())),
        };
        for words in saved_rows.as_chunks::<8>().0.as_chunks::<3>().0 {
            let [low, high, rest] = words.map(u64::from_le_bytes);
            let marking = *Marking::ALL.get((rest >> 56) as usize)?;
            let row = Row {
                digest: [low, high],
                until: rest as u32,
                dataset: (rest >> 32) as u16,
                percent: (rest >> 48) as u8,
                marking,
            };
            table.rows.insert_unique(low, row, |it| it.digest[0]);
        }
        for host in saved_hosts.as_chunks().0.iter().map(|it| u32::from_le_bytes(*it)) {
            table.hosts.insert_unique(spread(&host), host, spread);
        }
        Some(table)
    }
}
