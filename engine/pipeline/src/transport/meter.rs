//! What a route counts.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

macro_rules! counts {
    ($($count:ident $name:literal $help:literal,)*) => {
        /// Something that a route counts.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Count {
            $(#[doc = $help] $count,)*
        }

        impl Count {
            /// Every count.
            pub const ALL: &[Self] = &[$(Self::$count,)*];

            /// The name that users see.
            pub fn name(self) -> &'static str {
                [$($name,)*][self as usize]
            }

            /// What it counts.
            pub fn help(self) -> &'static str {
                [$($help,)*][self as usize]
            }
        }
    };
}

counts! {
    Connections "connections" "Connections that were made or accepted.",
    Disconnections "disconnections" "Connections that ended.",
    Received "received" "Messages that came in.",
    ReceivedBytes "received_bytes" "The bytes of those.",
    Sent "sent" "Messages that were queued to go out.",
    SentBytes "sent_bytes" "The bytes of those.",
    Withheld "withheld" "Restricted documents that were kept from going out.",
    Runs "runs" "Tools that were started.",
    OutOfScope "out_of_scope" "Targets and names that were outside their scopes.",
    HandshakesFailed "handshakes_failed" "Connections whose handshake failed or was refused.",
    Malformed "malformed" "Messages that were refused for their framing.",
    Oversized "oversized" "Messages that were refused for their size.",
    Forbidden "forbidden" "Messages that their sender had no right to send.",
    Expired "expired" "Requests that passed their deadlines.",
    Overloaded "overloaded" "Requests that were refused for lack of room.",
    Stale "stale" "Replies that were dropped, as nothing of their generation awaited them.",
    Dropped "dropped" "Messages that could not be sent, and are lost.",
    Unroutable "unroutable" "Times that a message had nowhere to go.",
    RecordsRefused "records_refused" "Records that came in, or were sent on, and were not stored.",
}

impl Count {
    /// Whether it stays at zero while all goes well.
    pub fn is_problem(self) -> bool {
        self as usize >= Self::HandshakesFailed as usize
    }
}

/// The counts of one route.
#[derive(Default)]
pub struct Meter([AtomicU64; Count::ALL.len()]);

impl Meter {
    /// Adds to a count.
    #[inline]
    pub fn add(&self, count: Count, amount: u64) {
        self.0[count as usize].fetch_add(amount, Relaxed);
    }

    /// Where a count stands.
    pub fn get(&self, count: Count) -> u64 {
        self.0[count as usize].load(Relaxed)
    }
}
