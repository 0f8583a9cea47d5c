//! `verify`.

use crate::Status;
use crate::output::{Printable, counted, json_line, progress_bar, stdout};
use crate::site::Site;
use indicatif::HumanBytes;
use serde_json::json;
use starplane_store::{Error, Verification};
use std::io::{self, Write};

pub fn verify(site: &Site, json: bool) -> anyhow::Result<Status> {
    let found = match site.snapshot() {
        Err(Error::Damaged(damage)) => {
            Verification { lost: vec![damage], ..Verification::default() }
        }
        snapshot => {
            let snapshot = snapshot?;
            let bar = progress_bar(Some(snapshot.committed()));
            let found = snapshot.verify(|bytes| bar.inc(bytes));
            bar.finish_and_clear();
            found?
        }
    };
    let mut out = stdout();
    let printed = if json { print_json(&mut out, &found) } else { print(&mut out, &found) };
    // Damage is in the exit status even if nobody reads the report.
    if found.lost.is_empty() && found.mendable.is_empty() {
        printed.and_then(|()| out.flush())?;
        return Ok(Status::Done);
    }
    Ok(Status::Failed)
}

fn print_json(out: &mut impl Write, found: &Verification) -> io::Result<()> {
    let Verification { segments, records, bytes, uncommitted_bytes, lost, mendable } = found;
    for (list, is_mendable) in [(lost, false), (mendable, true)] {
        for damage in list {
            let (file, offset, message) =
                (damage.path.to_string_lossy(), damage.offset, damage.problem);
            let line = json!({
                "file": file, "offset": offset, "message": message, "mendable": is_mendable,
            });
            json_line(out, &line)?;
        }
    }
    let summary = json!({
        "segments": segments,
        "records": records,
        "bytes": bytes,
        "uncommitted_bytes": uncommitted_bytes,
        "damaged": lost.len() + mendable.len(),
    });
    json_line(out, &summary)
}

fn print(out: &mut impl Write, found: &Verification) -> io::Result<()> {
    for (list, advice) in [
        (&found.lost, "restore that file from a backup"),
        (&found.mendable, "no document is lost, and the next ingest rebuilds it from the log"),
    ] {
        list.iter()
            .try_for_each(|damage| writeln!(out, "{}; {advice}", Printable(&damage.to_string())))?;
    }
    if found.uncommitted_bytes > 0 {
        let bytes = HumanBytes(found.uncommitted_bytes);
        writeln!(
            out,
            "{bytes} lie past the commit mark: a running ingest's, or a torn tail \
             that the next sets aside"
        )?;
    }
    let verdict = match found.lost.len() + found.mendable.len() {
        0 => "all intact".into(),
        count => format!("damage in {}", counted(count as u64, "place")),
    };
    let (records, segments) =
        (counted(found.records, "record"), counted(found.segments, "segment"));
    writeln!(out, "Checked {records} in {segments} ({}): {verdict}", HumanBytes(found.bytes))
}
