//! The workflow `files`: one document for each file that was seen on the wire, however often.

use super::flow::File;
use crate::paper::{Done, at, named_id, pruned};
use serde::{Deserialize, Serialize};
use serde_json::json;
use starplane_pipeline::workflow::{Body, Effects, Event, Workflow};

/// The first so many names and records are kept.
const LISTED_MAX: usize = 8;

pub(super) struct Files;

/// A file, and the ID of the record that tells of it.
#[derive(Serialize, Deserialize)]
pub(super) struct Transfer {
    pub file: Box<File>,
    pub record: String,
}

impl Transfer {
    /// Files are the same if their strongest hashes are. One without any is like no other.
    pub fn send(mut self, dataset: &str, effects: &mut Effects) -> Done {
        let File { md5, sha1, sha256, .. } = &mut *self.file;
        [&mut *md5, &mut *sha1, &mut *sha256]
            .into_iter()
            .flatten()
            .for_each(|it| it.make_ascii_lowercase());
        let name = sha256.as_ref().or(sha1.as_ref()).or(md5.as_ref()).unwrap_or(&self.record);
        let id = named_id("file", dataset, name);
        effects.send("cyber/files", &id, &self)
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Tracked {
    file: File,
    count: u64,
    span: Option<(i64, i64)>,
    names: Vec<String>,
    records: Vec<String>,
}

impl Workflow for Files {
    type State = Tracked;

    const VERSION: u32 = 1;
    const ACCEPTS: &[&str] = &["observation"];
    const EMITS: &[&str] = &["file"];

    fn handle(&self, tracked: &mut Tracked, event: &Event, effects: &mut Effects) -> Done {
        let Body::Message(message) = &event.body else { return Ok(()) };
        let (Transfer { file: seen, record }, time) = (message.read()?, event.time());
        let Tracked { file, count, span, names, records } = tracked;
        for (list, item) in [(&mut *names, seen.name), (&mut *records, Some(record))] {
            let item = item.filter(|it| list.len() < LISTED_MAX && !list.contains(it));
            list.extend(item);
        }
        let own = [
            &mut file.media_type,
            &mut file.magic,
            &mut file.md5,
            &mut file.sha1,
            &mut file.sha256,
        ];
        for (own, seen) in
            own.into_iter().zip([seen.media_type, seen.magic, seen.md5, seen.sha1, seen.sha256])
        {
            *own = own.take().or(seen);
        }
        let (first, last) =
            *span.insert(span.map_or((time, time), |it| (it.0.min(time), it.1.max(time))));
        (file.size, *count) = (file.size.max(seen.size), *count + 1);
        let data = pruned(json!({
            "name": names.first(), "media_type": file.media_type, "magic_type": file.magic,
            "size_bytes": file.size, "source_record_ids": records,
            "hashes": pruned(json!({ "md5": file.md5, "sha1": file.sha1, "sha256": file.sha256 })),
            "attributes": { "names": names, "transfers": count, "first_seen": at(first), "last_seen": at(last) },
        }));
        effects.emit("file", &event.key(), *count, &data)
    }

    fn weight(tracked: &Tracked) -> usize {
        256 + tracked.names.iter().chain(&tracked.records).map(|it| it.len() + 24).sum::<usize>()
    }
}
