//! Bridges: the ways into a running engine from other processes. They own every socket, and run on
//! threads of their own, never on an executor.
//!
//! - [`http::Server`] serves the HTTP API to those with [`keys`], and two Unix sockets to the data
//!   directory's owner.
//! - [`Client`] is the other end of those sockets.
//! - [`Routes`] runs a plan's routes: those of [`zeromq`], Star Router, RabbitMQ and [`couchdb`], and
//!   its live sources, [`scans`] and shared [`services`].

mod client;
pub mod couchdb;
pub mod http;
pub mod keys;
mod memo;
mod owner;
mod rabbitmq;
mod routes;
pub mod scans;
pub mod services;
mod sources;
mod star_router;
mod targets;
pub mod zeromq;

pub use client::{Client, ClientError, Lines, Upload};
pub use owner::{Hello, Progress};
pub use routes::{RouteError, Routes, Station, Threads};
