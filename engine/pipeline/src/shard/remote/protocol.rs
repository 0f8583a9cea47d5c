//! What a [`Session`](super::Session) and its seat say to each other. It is private to one version
//! of the program.
//!
//! Every packet ends with a *cover*, an envelope of JSON: an [`Order`] one way, and the result of
//! that the other. The envelopes before it are jobs, drafts or the slots of a checkpoint.

use crate::config::Blueprint;
use crate::shard::job::{Job, Want};
use crate::shard::made::{Cause, Made};
use crate::shard::output::Notes;
use crate::shard::worker::Census;
use crate::transform::Purpose;
use crate::workflow::Message;
use rkyv::rancor::{Failure, Panic, ResultExt};
use rkyv::ser::allocator::SubAllocator;
use serde::{Deserialize, Serialize};
use starplane_codec::{Envelope, Packet, PacketWriter, json};
use starplane_runtime::Slot;
use starplane_runtime::supervision::HandleError;
use starplane_store::{Address, Kind, SavedSlot};

/// The verb of every order.
pub(super) const VERB: &str = "shard";

#[derive(Serialize, Deserialize)]
pub(super) enum Order {
    /// Start with no state. The result is the host's process ID.
    Open(Box<Opening>),
    /// Load some slots, from the nth on. The result is where in the log they go on from.
    Load { machine: usize, nth: usize },
    /// Queue any jobs, and work until there is a batch's worth. The result is a [`Report`].
    Work(Shift),
    /// Give some slots, from the nth on. The result is why that cannot be done, if it cannot.
    Save { machine: usize, nth: usize, resume: u64 },
    /// The result is what is remembered of a key.
    Describe { slot: usize, digest: [u64; 2] },
    /// Forget everything.
    Close,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Opening {
    pub blueprint: Blueprint,
    /// What the blueprint must link into, as [`Plan::code_of`](crate::Plan::code_of) gives it.
    pub code: String,
    /// The largest packet that may follow.
    pub packet_bytes_max: usize,
    pub actor: String,
    pub shard: usize,
    pub shards: usize,
    pub only: Option<String>,
}

/// What a worker needs to know of the life that it works for.
#[derive(Clone, Serialize, Deserialize)]
pub(in crate::shard) struct Shift {
    pub generation: u64,
    pub is_careful: bool,
    pub normalization: Result<(), HandleError>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Report {
    /// How many jobs the session has had handled in all.
    pub handled: u64,
    pub notes: Notes,
    pub census: Census,
}

/// Ends a packet with its cover.
pub(super) fn covered(mut writer: PacketWriter, cover: &impl Serialize) -> PacketWriter {
    let payload = &serde_json::to_vec(cover).expect("these are plain values");
    writer.push(Envelope { payload, ..Envelope::default() });
    writer
}

/// The envelopes before the cover.
pub(super) fn contents(
    packet: &Packet,
) -> impl ExactSizeIterator<Item = (Envelope<'_>, starplane_codec::Span)> {
    let mut envelopes = packet.envelopes();
    envelopes.next_back();
    envelopes
}

/// How a job's note starts. Its version follows, and then any previous document.
#[derive(rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
struct JobNote {
    address: Address,
    digest: u128,
    slot: u16,
    kind: Kind,
    want: Want,
    restricted: bool,
    replaces: bool,
    version_bytes: u32,
}

const JOB_NOTE_BYTES: usize = size_of::<ArchivedJobNote>();

impl<'a> Job<'a> {
    /// `note` is only room to work in.
    #[inline]
    pub(super) fn write(&self, dataset: &[u8], note: &mut Vec<u8>, writer: &mut PacketWriter) {
        let Self { address, trace, kind, want, restricted, replaces, key, digest, version, .. } =
            *self;
        let (slot, version_bytes) = (self.slot.index() as u16, version.len() as u32);
        let fixed =
            JobNote { address, digest, slot, kind, want, restricted, replaces, version_bytes };
        note.resize(JOB_NOTE_BYTES, 0);
        let buffer = rkyv::ser::writer::Buffer::from(&mut note[..]);
        rkyv::api::low::to_bytes_in_with_alloc::<_, _, Panic>(
            &fixed,
            buffer,
            SubAllocator::empty(),
        )
        .always_ok();
        note.extend_from_slice(version);
        note.extend_from_slice(self.previous.unwrap_or_default());
        writer.push(Envelope { trace, dataset, key, note, payload: self.body });
    }

    #[inline]
    pub(super) fn read(Envelope { trace, key, note, payload, .. }: Envelope<'a>) -> Option<Self> {
        let (fixed, rest) = note.split_at_checked(JOB_NOTE_BYTES)?;
        let JobNote { address, digest, slot, kind, want, restricted, replaces, version_bytes } =
            rkyv::api::low::from_bytes::<_, Failure>(fixed).ok()?;
        let (version, previous) = rest.split_at_checked(version_bytes as usize)?;
        let (slot, previous) =
            (Slot::of_hash(slot.into()), Some(previous).filter(|it| !it.is_empty()));
        let (body, fresh) = (payload, None);
        Some(Self {
            address,
            trace,
            kind,
            want,
            restricted,
            replaces,
            key,
            digest,
            slot,
            version,
            body,
            fresh,
            previous,
        })
    }
}

const PURPOSES: [Purpose; 4] =
    [Purpose::Mention, Purpose::Follow, Purpose::Stand, Purpose::Message];

impl Made {
    /// Each draft's trace is its cause, and its note has its purpose and its restriction.
    pub(super) fn write_drafts(&self, writer: &mut PacketWriter) {
        for &(purpose, span, Cause { address, restricted }) in &self.drafts {
            let (note, payload) = (&[purpose as u8, restricted.into()], span.of(&self.bytes));
            writer.push(Envelope { trace: address.get(), note, payload, ..Envelope::default() });
        }
    }

    /// Reads what a host has made of the log up to the record at `last`. Ingest validates the drafts, and all
    /// else that it relies on is checked here.
    pub(super) fn read(packet: &Packet, notes: Notes, last: u64) -> Option<Self> {
        let draft = |(Envelope { trace, note, payload, .. }, span)| {
            let (&[purpose, restricted], address) = (note.first_chunk()?, Address::new(trace)?);
            let purpose = *PURPOSES.get(usize::from(purpose))?;
            let is_sound = trace <= last && (purpose != Purpose::Message || is_message(payload));
            is_sound.then_some((purpose, span, Cause { address, restricted: restricted != 0 }))
        };
        let drafts = contents(packet).map(draft).collect::<Option<_>>()?;
        let is_sound = notes.retractions.iter().all(|retraction| {
            let version = serde_json::from_str::<serde::de::IgnoredAny>(&retraction.version);
            let is_number = retraction.version.starts_with(|c: char| c.is_ascii_digit());
            retraction.cause.get() <= last && is_number && version.is_ok()
        });
        is_sound.then(|| Self { bytes: packet.bytes().clone(), drafts, notes })
    }
}

fn is_message(document: &[u8]) -> bool {
    let is_json = serde_json::from_slice::<serde::de::IgnoredAny>(document).is_ok();
    let message = is_json.then(|| json::find(document, Message::PATH)).flatten();
    message.is_some_and(|it| it[0] == b'{' && serde_json::from_slice::<Message>(it).is_ok())
}

/// A slot's trace is its position, and its note is where it goes on from.
pub(super) fn write_slot(slot: &SavedSlot, writer: &mut PacketWriter) {
    let (note, payload) = (&slot.resume.to_le_bytes(), &slot.bytes);
    writer.push(Envelope { trace: slot.position, note, payload, ..Envelope::default() });
}

/// Where a slot goes on from, and its position.
pub(super) fn slot_marks(envelope: &Envelope) -> (u64, u64) {
    (envelope.note.first_chunk().map_or(0, |it| u64::from_le_bytes(*it)), envelope.trace)
}
