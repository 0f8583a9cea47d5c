//! Zeek's logs, as JSON or as tab-separated values.

mod columns;

use super::flow::{Alarm, Certificate, Entry, File, Flow, address_of, digits, text_of};
use crate::paper::{Done, Text, has_keys, has_texts};
use columns::Columns;
use jiff::Timestamp;
use starplane_codec::json;
use starplane_pipeline::{Decoded, Decoder, Format, Framing};

pub(super) struct Zeek;

/// The fields that are read, each with its names in Zeek's logs.
macro_rules! fields {
    ($($field:ident: $names:pat,)*) => {
        #[derive(Clone, Copy)]
        enum Field { $($field,)* Other }

        impl Field {
            #[inline]
            fn named(name: &str) -> Self {
                match name { $($names => Self::$field,)* _ => Self::Other }
            }
        }
    };
}

fields! {
    Time: "ts",
    Path: "_path",
    SourceIp: "id.orig_h" | "id_orig_h",
    SourcePort: "id.orig_p" | "id_orig_p",
    DestinationIp: "id.resp_h" | "id_resp_h",
    DestinationPort: "id.resp_p" | "id_resp_p",
    Transport: "proto",
    Service: "service",
    State: "conn_state",
    IsSourceLocal: "local_orig",
    IsDestinationLocal: "local_resp",
    Query: "query",
    Transaction: "trans_id",
    Answers: "answers",
    Host: "host",
    Uri: "uri",
    Depth: "trans_depth",
    Established: "established",
    ServerName: "server_name",
    Fingerprint: "fingerprint",
    Chain: "cert_chain_fps",
    Subject: "subject" | "certificate.subject",
    Issuer: "issuer" | "certificate.issuer",
    Serial: "certificate.serial",
    Names: "san.dns",
    Size: "seen_bytes",
    FileName: "filename",
    MediaType: "mime_type",
    Md5: "md5",
    Sha1: "sha1",
    Sha256: "sha256",
    Note: "note",
    Message: "msg",
    Culprit: "src",
}

const FIELDS: usize = Field::Other as usize + 1;

/// The JSON token of each field, or nothing.
struct Row<'a>([&'a str; FIELDS]);

impl Format for Zeek {
    fn framing(&self) -> Framing {
        Framing::Headed
    }

    fn recognizes(&self, start: &[u8]) -> bool {
        start.starts_with(b"#separator")
            || has_texts(start, &["#fields\tts\t"])
            || has_keys(start, &["ts", "id.orig_h"])
    }

    fn dataset(&self) -> Option<&'static str> {
        Some(super::DATASET)
    }
}

impl Decoder for Zeek {
    fn decode(&self, line: &str, out: &mut Decoded) -> Done {
        if line.starts_with('{') {
            let (mut row, line) = (Row([""; FIELDS]), line.trim_end());
            let note =
                |key: &str, token| row.0[Field::named(&key[1..key.len() - 1]) as usize] = token;
            json::each_member(line, note).ok_or("it is not sound JSON")?;
            return row.offer(&row.text(Field::Path), [line, line], out);
        }
        let (columns, line) = (out.context_as(Columns::of), line.trim_end_matches(' '));
        let (json, places) = columns.convert(line)?;
        let row = Row(places.map(|[start, end]| &json[start as usize..end as usize]));
        row.offer(&columns.path, [line, &json], out)
    }
}

/// Zeek writes seconds, or when told to, milliseconds or ISO 8601.
fn time_of(token: &str) -> Option<Timestamp> {
    if token.starts_with('"') {
        return text_of(token).parse().ok();
    }
    let number: f64 = token.parse().ok().filter(|&it| it >= 0.0)?;
    Timestamp::from_microsecond((number * if number < 1e11 { 1e6 } else { 1e3 }).round() as i64)
        .ok()
}

impl<'a> Row<'a> {
    #[inline]
    fn token(&self, field: Field) -> &'a str {
        self.0[field as usize]
    }

    #[inline]
    fn text(&self, field: Field) -> Text<'a> {
        text_of(self.token(field))
    }

    fn some(&self, field: Field) -> Option<String> {
        Some(self.text(field)).filter(|it| !it.is_empty()).map(Text::into_owned)
    }

    fn list(&self, field: Field) -> Vec<String> {
        let token = Some(self.token(field)).filter(|it| !it.is_empty());
        token.and_then(|it| serde_json::from_str(it).ok()).unwrap_or_default()
    }

    /// The log that a record is from, for JSON that does not say.
    fn guess_path(&self) -> &'static str {
        let signs = [
            (Field::Note, "notice"),
            (Field::State, "conn"),
            (Field::Transaction, "dns"),
            (Field::Uri, "http"),
            (Field::Established, "ssl"),
            (Field::Serial, "x509"),
            (Field::Size, "files"),
        ];
        let found = signs.iter().find(|it| !self.token(it.0).is_empty()).map(|it| it.1);
        // SIP has a `uri` too, and a `trans_depth`, but no `host`.
        let is_http =
            || !self.token(Field::Host).is_empty() || self.token(Field::Uri).starts_with("\"/");
        found
            .filter(|&it| it != "http" || !self.token(Field::Depth).is_empty() && is_http())
            .unwrap_or("other")
    }

    /// The protocol in which the destination answered, if it did.
    fn service(&self, transport: &str) -> Text<'a> {
        let is_established =
            matches!(&*self.text(Field::State), "SF" | "S1" | "S2" | "S3" | "RSTO" | "RSTR");
        match self.text(Field::Service) {
            _ if !is_established || transport == "icmp" => "".into(),
            unnamed if unnamed.is_empty() && transport == "tcp" => "unknown".into(),
            named => named,
        }
    }

    fn certificate(&self) -> Option<Box<Certificate>> {
        let fingerprint =
            self.some(Field::Fingerprint).or(self.list(Field::Chain).into_iter().next());
        let certificate = Certificate {
            fingerprint: digits(&fingerprint.unwrap_or_default()),
            subject: self.text(Field::Subject).into(),
            issuer: self.text(Field::Issuer).into(),
            subject_alt_names: self.list(Field::Names),
        };
        (certificate.fingerprint.len() + certificate.subject.len() > 0).then(|| certificate.into())
    }

    fn file(&self) -> File {
        let [name, media_type, md5, sha1, sha256] =
            [Field::FileName, Field::MediaType, Field::Md5, Field::Sha1, Field::Sha256]
                .map(|it| self.some(it));
        File {
            name,
            media_type,
            md5,
            sha1,
            sha256,
            magic: None,
            size: self.token(Field::Size).parse().ok(),
        }
    }

    fn offer(&self, path: &str, [line, json]: [&str; 2], out: &mut Decoded) -> Done {
        let time = time_of(self.token(Field::Time)).ok_or("it has no time in `ts`")?;
        let (sort, mut alarm) = (if path.is_empty() { self.guess_path() } else { path }, None);
        let mut flow = Flow {
            source_ip: address_of(self.token(Field::SourceIp))?,
            source_port: self.token(Field::SourcePort).parse().ok(),
            destination_ip: address_of(self.token(Field::DestinationIp))?,
            destination_port: self.token(Field::DestinationPort).parse().ok(),
            transport: self.text(Field::Transport),
            ..Flow::default()
        };
        match sort {
            "conn" => {
                flow.service = self.service(&flow.transport);
                let ends = [
                    (Field::IsSourceLocal, &flow.source_ip),
                    (Field::IsDestinationLocal, &flow.destination_ip),
                ];
                let own =
                    ends.iter().filter(|it| self.token(it.0) == "true" && !flow.is_local(it.1));
                flow.local = own.map(|it| it.1.clone()).collect();
            }
            "dns" => {
                flow.domain = self.text(Field::Query);
                let answers = self.token(Field::Answers).split('"').skip(1).step_by(2);
                flow.answers = Some(answers.filter_map(|it| it.parse().ok()).collect());
            }
            "http" => flow.request(self.text(Field::Host), &self.text(Field::Uri)),
            "ssl" | "x509" => {
                (flow.domain, flow.certificate) =
                    (self.text(Field::ServerName), self.certificate());
            }
            "files" => flow.file = Some(self.file().into()),
            "notice" => {
                if flow.source_ip.is_empty() {
                    flow.source_ip = address_of(self.token(Field::Culprit))?;
                }
                let rule = format!("zeek:{}", self.text(Field::Note));
                alarm = Some(Alarm { rule, description: self.text(Field::Message), severity: 0.5 });
            }
            _ => {}
        }
        Entry { program: ["zeek", "starplane.zeek.v1"], sort, time, line, json, flow, alarm }
            .offer(out)
    }
}
