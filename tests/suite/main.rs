//! Tests of the real binary, and of the product against other people's cases.

mod conformance;
mod durability;
mod formats;
mod ingest;
mod inputs;
mod mutation;
mod support;
mod url_samples;
