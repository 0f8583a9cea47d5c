//! A fact: a stored document, with four keys in its `extensions` that say what happened to it.

use sha2::{Digest, Sha256};
use starplane_codec::json;
use starplane_store::{Address, Error, Kind, Logged, ReadAhead};
use std::collections::HashMap;
use std::io::Write;

const KEYS: [&[u8]; 4] = [b"mutation_id", b"event_operation", b"event_sequence", b"event_id"];
const REMEMBERED_MAX: usize = 1 << 16;

pub(super) fn sha256(pieces: &[&[u8]]) -> [u8; 32] {
    pieces.iter().fold(Sha256::new(), |hash, piece| hash.chain_update(piece)).finalize().into()
}

/// The document that a fact is about, as its sender wrote it.
pub(super) fn document_in(fact: &[u8]) -> Vec<u8> {
    json::restamp(fact, is_stamp, b"")
}

/// Whether a key of `extensions` is written by a server, and not by a document's sender.
pub(super) fn is_stamp(key: &[u8]) -> bool {
    KEYS.contains(&key) || json::is_servers(key)
}

pub(super) fn is_of_update(body: &[u8]) -> bool {
    json::find(body, "extensions.event_operation") == Some(br#""updated""#)
}

/// The fact about the document that is the `sequence`th under its ID, and its event's ID.
pub(super) fn fact(
    document: &[u8],
    sequence: u64,
    mutation_id: Option<&[u8]>,
) -> (Vec<u8>, String) {
    let is_new = sequence == 1;
    let operation = if is_new { "new" } else { "updated" };
    let mutation = match mutation_id {
        Some(token) => json::decode(token).into_owned(),
        // Going back to earlier content is an event of its own.
        None => {
            let turn = if is_new { String::new() } else { format!("{sequence}|") };
            faster_hex::hex_string(&sha256(&[
                operation.as_bytes(),
                b"|",
                turn.as_bytes(),
                document,
            ]))
        }
    };
    let event = faster_hex::hex_string(&sha256(&[b"event|", mutation.as_bytes()]));
    let mut stamps = Vec::with_capacity(256);
    stamps.extend_from_slice(br#""mutation_id":"#);
    json::push_quoted(&mut stamps, &mutation);
    write!(
        stamps,
        r#","event_operation":"{operation}","event_sequence":{sequence},"event_id":"{event}""#
    )
    .expect("a Vec takes any write");
    (json::restamp(document, is_stamp, &stamps), event)
}

/// Counts the documents that have been under an ID since it was last deleted.
pub(super) struct Sequences {
    log: ReadAhead,
    /// Those of recent updates, so that a document that keeps changing costs no reads.
    known: HashMap<Address, u64>,
}

impl Sequences {
    pub fn new(log: ReadAhead) -> Self {
        Self { log, known: HashMap::new() }
    }

    /// The sender's name for this change, unless that is merely left from the last.
    pub async fn mutation_id<'a>(
        &mut self,
        logged: &Logged<'a>,
    ) -> Result<Option<&'a [u8]>, Error> {
        let own = json::mutation_id(logged.body);
        let Some(address) = own.and(logged.replaces) else { return Ok(own) };
        let last = self.log.get(address, std::iter::empty).await?;
        Ok(own.filter(|_| json::mutation_id(&last.body) != own))
    }

    /// `upcoming` are the records that later ones replace.
    pub async fn of(&mut self, logged: &Logged<'_>, upcoming: &[Address]) -> Result<u64, Error> {
        let (mut sequence, mut before, mut upcoming) = (1, logged.replaces, upcoming);
        while let Some(address) = before {
            if let Some(known) = self.known.remove(&address) {
                sequence += known;
                break;
            }
            let record =
                self.log.get(address, || std::mem::take(&mut upcoming).iter().copied()).await?;
            sequence += u64::from(record.label.kind != Kind::Tombstone);
            // Only an ID's first placeholder is announced.
            before =
                record.replaces.filter(|_| matches!(record.label.kind, Kind::Sent | Kind::Derived));
        }
        if self.known.len() >= REMEMBERED_MAX {
            self.known.clear();
        }
        self.known.extend((sequence > 1).then_some((logged.address, sequence)));
        Ok(sequence)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_senders_mutation_id_names_the_event_unless_it_was_inherited() {
        let sent = br#"{"_rev":"1-a","extensions":{"mutation_id":"m-1"}}"#;
        let (first, event) = fact(sent, 1, json::mutation_id(sent));
        assert_eq!(event, "efdd31870f8454b5bc45e54bfe1515f0747fa196640b421dc2104a367e7d791a");
        let stamps = format!(
            r#""mutation_id":"m-1","event_operation":"new","event_sequence":1,"event_id":"{event}""#
        );
        assert_eq!(first, format!(r#"{{"extensions":{{{stamps}}}}}"#).as_bytes());
        let (second, next) = fact(&first, 2, json::mutation_id(&first));
        assert!(next != event && is_of_update(&second) && !is_of_update(&first));
        assert_eq!(document_in(&second), b"{}");
    }
}
