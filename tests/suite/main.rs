//! Tests of the real binary, of the library, and of the product against other people's cases.

mod conformance;
mod cyber;
mod durability;
mod formats;
mod gservers;
mod http;
mod humint;
mod ingest;
mod inputs;
mod mutation;
mod operating;
mod plans;
mod resources;
mod services;
mod signals;
mod social;
mod support;
mod threat_intel;
mod transforms;
mod transports;
mod url_samples;
mod workflows;
