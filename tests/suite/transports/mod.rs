//! ZeroMQ routes and remote domains. `tests/pyzmq` tests the routes with a client that is not ours.

mod bad_messages;
mod handles;
mod plans;
mod remote;
mod requirements;
mod sinks;
