//! `quarantine list`.

use crate::Status;
use crate::output::{json_line, stdout};
use crate::report::RefusalLine;
use crate::site::Site;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde::Serialize;
use starplane_store::{Content, Quarantined};
use std::io::Write;

#[derive(Serialize)]
struct Line<'a> {
    #[serde(flatten)]
    refusal: RefusalLine<'a>,
    time: String,
    length: u64,
    /// Only for a record that was too large, of which `record` is then the start.
    #[serde(skip_serializing_if = "Option::is_none")]
    sha256: Option<String>,
    #[serde(flatten)]
    bytes: LineBytes<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum LineBytes<'a> {
    Record(&'a str),
    RecordBase64(String),
}

pub fn list(site: &Site, json: bool) -> anyhow::Result<Status> {
    let mut out = stdout();
    for held in site.snapshot()?.quarantined()? {
        let Quarantined { file, line, unix_ms, error, path, message, content } = &held?.1;
        let refusal = RefusalLine { file, line: *line, error, path, message };
        let time = format!("{:.0}", jiff::Timestamp::from_millisecond(*unix_ms)?);
        if !json {
            writeln!(out, "{time} {refusal}")?;
            continue;
        }
        let (bytes, length, sha256) = match content {
            Content::Whole(bytes) => (bytes, bytes.len() as u64, None),
            Content::Excerpt(it) => {
                (&it.prefix, it.length, Some(faster_hex::hex_string(&it.sha256)))
            }
        };
        let binary = |_| LineBytes::RecordBase64(BASE64_STANDARD.encode(bytes));
        let bytes = str::from_utf8(bytes).map_or_else(binary, LineBytes::Record);
        json_line(&mut out, &Line { refusal, time, length, sha256, bytes })?;
    }
    out.flush()?;
    Ok(Status::Done)
}
