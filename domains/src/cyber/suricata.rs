//! Suricata's EVE: one event of JSON on each line.

use super::flow::{Alarm, Certificate, Entry, Flow, address_of, digits, text_of};
use crate::paper::{Done, Text, has_keys};
use starplane_codec::json;
use starplane_pipeline::{Decoded, Decoder, Format};

pub(super) struct Eve;

impl Format for Eve {
    fn recognizes(&self, start: &[u8]) -> bool {
        has_keys(start, &["timestamp", "event_type"])
    }

    fn dataset(&self) -> Option<&'static str> {
        Some(super::DATASET)
    }
}

/// The tokens of some members of an object, each empty if it is absent.
#[inline(always)]
fn pick<'a, const N: usize>(object: &'a str, names: [&str; N]) -> Option<[&'a str; N]> {
    let mut tokens = [""; N];
    let note = |key: &str, token| {
        if let Some(at) = names.iter().position(|it| *it == &key[1..key.len() - 1]) {
            tokens[at] = token;
        }
    };
    json::each_member(object, note).map(|()| tokens)
}

#[derive(serde::Deserialize)]
struct Resource<'a> {
    #[serde(borrow, default)]
    rrname: Text<'a>,
    #[serde(borrow, default)]
    rdata: Text<'a>,
}

/// Version 1 has one answer in the event itself, version 2 a list, and version 3 a list of queries too.
fn dns<'a>(object: &'a str, flow: &mut Flow<'a>) -> Option<()> {
    let [name, data, queries, answers] = pick(object, ["rrname", "rdata", "queries", "answers"])?;
    let list = |token: &'a str| -> Vec<Resource> {
        Some(token)
            .filter(|it| !it.is_empty())
            .and_then(|it| serde_json::from_str(it).ok())
            .unwrap_or_default()
    };
    let (answers, own) = (list(answers), text_of(data));
    let addresses = answers.iter().map(|it| &it.rdata).chain([&own]);
    flow.answers = Some(addresses.filter_map(|it| it.parse().ok()).collect());
    let listed = || list(queries).into_iter().chain(answers).next().map(|it| it.rrname);
    flow.domain = if name.is_empty() { listed()? } else { text_of(name) };
    Some(())
}

fn tls<'a>(object: &'a str, flow: &mut Flow<'a>) -> Option<()> {
    let [name, fingerprint, subject, issuer, names] =
        pick(object, ["sni", "fingerprint", "subject", "issuerdn", "subjectaltname"])?;
    flow.domain = text_of(name);
    flow.certificate = (!fingerprint.is_empty() || !subject.is_empty()).then(|| {
        Box::new(Certificate {
            fingerprint: digits(&text_of(fingerprint)),
            subject: text_of(subject).into(),
            issuer: text_of(issuer).into(),
            subject_alt_names: serde_json::from_str(names).unwrap_or_default(),
        })
    });
    Some(())
}

fn alarm(object: &str) -> Option<Alarm<'_>> {
    let [group, number, signature, priority] =
        pick(object, ["gid", "signature_id", "signature", "severity"])?;
    // Priority 1 is the highest, and rule sets go down to 4.
    let severity = (5.0 - priority.parse().unwrap_or(3.0_f64).clamp(1.0, 4.0)) / 4.0;
    Some(Alarm {
        rule: format!("suricata:{group}:{number}"),
        description: text_of(signature),
        severity,
    })
}

impl Decoder for Eve {
    fn decode(&self, line: &str, out: &mut Decoded) -> Done {
        const NAMES: [&str; 14] = [
            "timestamp",
            "event_type",
            "src_ip",
            "src_port",
            "dest_ip",
            "dest_port",
            "proto",
            "app_proto",
            "flow",
            "dns",
            "http",
            "tls",
            "fileinfo",
            "alert",
        ];
        let line = line.trim_ascii();
        let [time, sort, from, from_port, to, to_port, transport, service, counts, parts @ ..] =
            pick(line, NAMES).ok_or("it is not a JSON object")?;
        let ([lookup, request, handshake, file, alert], sort) = (parts, text_of(sort));
        let time =
            text_of(time).parse().map_err(|_| "it has no time with a zone in `timestamp`")?;
        if sort.is_empty() {
            return Err("it has no `event_type`".into());
        }
        let mut flow = Flow {
            source_ip: address_of(from)?,
            source_port: from_port.parse().ok(),
            destination_ip: address_of(to)?,
            destination_port: to_port.parse().ok(),
            transport: match transport {
                r#""TCP""# => "tcp".into(),
                r#""UDP""# => "udp".into(),
                other => text_of(other).to_lowercase().into(),
            },
            ..Flow::default()
        };
        // Other events have these objects too, but their ends may be the other way round.
        match &*sort {
            "dns" => _ = dns(lookup, &mut flow),
            "tls" => _ = tls(handshake, &mut flow),
            "http" => {
                let [host, target] = pick(request, ["hostname", "url"]).unwrap_or_default();
                flow.request(text_of(host), &text_of(target));
            }
            "fileinfo" => flow.file = serde_json::from_str(file).ok(),
            "flow" if service != r#""failed""# => {
                let is_answered =
                    pick(counts, ["pkts_toclient"]).is_some_and(|[it]| !matches!(it, "" | "0"));
                flow.service = text_of(if is_answered { service } else { "" });
            }
            _ => {}
        }
        let (program, alarm) =
            (["suricata", "starplane.suricata.v1"], alarm(alert).filter(|_| sort == "alert"));
        Entry { program, sort: &sort, time, line, json: line, flow, alarm }.offer(out)
    }
}
