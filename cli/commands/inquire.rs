//! Asking the domains something: in the node that has the directory, or else in an engine of its own.

use crate::Status;
use crate::output::{Printable, json_line, stdout};
use crate::site::Site;
use serde_json::Value;
use starplane_domains::inquiry::Inquiry;
use starplane_pipeline::{Grant, Overrides};
use starplane_runtime::Stopped;
use std::io::Write;

/// Prints the answer: a text as it is, and each row as JSON or as these of its `columns`.
pub fn ask(site: &Site, inquiry: Inquiry, json: bool, columns: &[&str]) -> anyhow::Result<Status> {
    let answer = match site.node()? {
        Some(node) => node.inquire(&inquiry)?,
        None => {
            let engine =
                site.start(site.plan(Overrides { is_batch: true, ..Overrides::default() })?)?;
            let (gateway, owner) = (engine.gateway(), Grant::administrator("owner").into());
            let answer =
                engine.wait(async { Ok::<_, Stopped>(inquiry.answer(gateway, &owner).await) });
            engine.finish()?;
            answer??
        }
    };
    let mut out = stdout();
    for row in answer.as_array().map_or(std::slice::from_ref(&answer), |it| it) {
        let cell = |name: &&str| match &row[name] {
            Value::Null => None,
            Value::String(text) if name.ends_with("_of") => {
                Some(format!("({} {text})", name.replace('_', " ")))
            }
            other => Some(other.as_str().map_or_else(|| other.to_string(), String::from)),
        };
        match row {
            Value::String(text) => out.write_all(text.as_bytes())?,
            _ if json => json_line(&mut out, row)?,
            _ => writeln!(
                out,
                "{}",
                Printable(&columns.iter().filter_map(cell).collect::<Vec<_>>().join("  "))
            )?,
        }
    }
    out.flush()?;
    Ok(Status::Done)
}
