//! The outcome table: what becomes of a record, given what is stored under its ID.
//!
//! These functions are pure. [`at_a_glance`] settles the common cases from the index alone, and
//! [`judge`] settles the rest from the stored records.

use crate::index::Entry;
use crate::{Kind, Label, Manner, Record};
use std::cmp::Ordering;

/// What became of one record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It is new, and is now stored.
    Accepted,
    /// It took the place of a placeholder or an earlier version.
    Updated,
    /// The store already had it, or something newer.
    Duplicate,
    /// The store has other content at the same version. That stays, and this goes to quarantine.
    Conflict,
    /// It amends a document that is not stored, and goes to quarantine.
    Absent,
    /// It was refused before it reached the store, and goes to quarantine.
    Rejected,
    /// Its batch's guard did not let it touch what is stored under its ID. Nothing is kept of it.
    Denied,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Ruling {
    pub outcome: Outcome,
    /// Whether the offered record becomes the current one.
    pub write: bool,
}

impl Ruling {
    pub const ACCEPT: Self = Self { outcome: Outcome::Accepted, write: true };
    const UPDATE: Self = Self { outcome: Outcome::Updated, write: true };
    pub const DUPLICATE: Self = Self { outcome: Outcome::Duplicate, write: false };
    pub const DENY: Self = Self { outcome: Outcome::Denied, write: false };
    const CONFLICT: Self = Self { outcome: Outcome::Conflict, write: false };

    fn or_duplicate(self, condition: bool) -> Self {
        if condition { self } else { Self::DUPLICATE }
    }
}

/// What an index entry says about an offer whose name has the same hash.
pub(crate) enum Glance {
    /// It is about something else.
    Stranger,
    Settled(Ruling),
    /// Only the stored record can tell.
    Unsure,
}

const CAUSE_BITS: u32 = 60;

/// A placeholder's digest is 68 bits of its ID's, and then its cause. With the 60 bits of its name,
/// that is 128 keyed bits of the ID, and mentions can be ranked without reading the log.
pub(crate) fn mention_digest(id_digest: u128, cause: u64) -> u128 {
    id_digest << CAUSE_BITS | u128::from(cause)
}

#[inline]
pub(crate) fn at_a_glance(stored: &Entry, offered: &Label) -> Glance {
    let same_digest = stored.digest() == offered.digest;
    match (stored.kind(), offered.kind) {
        (Kind::Sent | Kind::Derived, Kind::Sent | Kind::Derived) if same_digest => {
            Glance::Settled(Ruling::DUPLICATE)
        }
        (Kind::Placeholder, Kind::Placeholder) => {
            if stored.digest() >> CAUSE_BITS != offered.digest >> CAUSE_BITS {
                return Glance::Stranger;
            }
            // A public mention beats a restricted one, and then the earliest in the log wins, so
            // the result does not depend on which shard was faster.
            let write =
                (offered.restricted, offered.digest) < (stored.restricted(), stored.digest());
            Glance::Settled(Ruling { write, ..Ruling::DUPLICATE })
        }
        (stored, offered) if !stored.has_id() && !offered.has_id() && same_digest => {
            Glance::Settled(Ruling::ACCEPT.or_duplicate(stored != offered))
        }
        (stored, offered) if !stored.has_id() || !offered.has_id() => Glance::Stranger,
        _ => Glance::Unsure,
    }
}

/// Whether two documents hold the same JSON value, of which `meaning` gives a digest.
pub(crate) fn says_the_same(
    offered: &Record,
    other: &Record,
    meaning: &mut impl FnMut(&Record) -> u128,
) -> bool {
    matches!(other.label.kind, Kind::Sent | Kind::Derived)
        && other.version() == offered.version()
        && meaning(other) == meaning(offered)
}

/// Rules on an offer. It `was_replaced` if it says the same as a record that explicit updates
/// replaced on the way to `stored`.
pub(crate) fn judge(
    offered: &Record,
    stored: &Record,
    was_replaced: bool,
    meaning: &mut impl FnMut(&Record) -> u128,
) -> Ruling {
    let follows =
        |record: &Record| record.label.cause != 0 && record.label.kind != Kind::Placeholder;
    let version = offered.version().cmp(&stored.version());
    let [was_imported, is_imported] = [stored, offered].map(|it| it.label.is_imported());
    // A database changes a document without raising its version.
    let overrides = offered.label.is_explicit() && !was_replaced
        || offered.label.manner == Manner::Adopted
        || was_imported && is_imported && version.is_ge();
    match (stored.label.kind, offered.label.kind) {
        (_, Kind::Placeholder) => Ruling::DUPLICATE,
        // A database's deletion takes away only what came from a database.
        (_, Kind::Tombstone) if is_imported && !was_imported => Ruling::DUPLICATE,
        // Both follow one source. The log's order decides, so a replay changes nothing.
        (kind, _) if follows(stored) && follows(offered) => {
            let ruling = if kind == Kind::Tombstone { Ruling::ACCEPT } else { Ruling::UPDATE };
            // A changed transform or workflow may make something else of the same record.
            let is_remade =
                offered.label.kind == Kind::Derived && offered.label.cause == stored.label.cause;
            ruling.or_duplicate(is_remade || offered.label.cause > stored.label.cause)
        }
        // The engine retracts only what it made.
        (_, Kind::Tombstone) if follows(offered) => Ruling::DUPLICATE,
        (Kind::Tombstone, _) => Ruling::ACCEPT.or_duplicate(version.is_gt() || overrides),
        (Kind::Placeholder, _) | (_, Kind::Tombstone) => Ruling::UPDATE,
        // A follower that was first sent, as from another store's export, is taken over.
        _ if says_the_same(offered, stored, meaning) => {
            Ruling { write: follows(offered), ..Ruling::DUPLICATE }
        }
        _ if overrides => Ruling::UPDATE,
        _ if was_replaced => Ruling::DUPLICATE,
        _ => match version {
            Ordering::Greater => Ruling::UPDATE,
            Ordering::Less => Ruling::DUPLICATE,
            Ordering::Equal => Ruling::CONFLICT,
        },
    }
}
