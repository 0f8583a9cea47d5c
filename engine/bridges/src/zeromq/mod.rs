//! ZeroMQ routes. `docs/zeromq.md` describes each pattern, and `docs/wire.md` its frames.
//!
//! # Invariants
//!
//! 1. A socket is opened, used and closed on one thread. Nothing outside this crate has one.
//! 2. A message is checked in this order: its frames, its size, its version and table, its
//!    deadline, its sender's grant, and room for it. Only then is any document in it read.
//! 3. Nothing that a peer sends ends a reactor. It is refused, and counted.

pub(crate) mod clerk;
mod client;
pub(crate) mod dealer;
pub(crate) mod duty;
pub(crate) mod inflow;
mod ipc;
mod monitor;
pub(crate) mod outflow;
pub(crate) mod patterns;
pub(crate) mod proxy;
mod publish;
mod pull;
pub(crate) mod reactor;
mod relay;
pub(crate) mod request;
mod router;
pub(crate) mod socket;
pub(crate) mod verdict;
mod zap;

pub use client::Client;
pub use duty::inproc_context;
pub use reactor::Failure;

use starplane_pipeline::transport::{CurveKey, KeyPair};

/// New CURVE keys.
pub fn generate_keys() -> Result<KeyPair, Failure> {
    let zmq::CurveKeyPair { public_key, secret_key } = zmq::CurveKeyPair::new()?;
    Ok(KeyPair { public: CurveKey(public_key), secret: CurveKey(secret_key) })
}
