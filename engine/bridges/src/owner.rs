//! What a node and the owner of its data directory say to each other, as HTTP over two Unix sockets
//! in that directory. It is private to one version of the program.
//!
//! `control.sock` is served on the control core, and carries no documents. `data.sock` is served by
//! the bridges.

use bytes::{BufMut, Bytes, BytesMut};
use serde::{Deserialize, Serialize};
use starplane_codec::{Chunk, Part};
use starplane_pipeline::{Answer, Tally};
use std::fs::File;
use std::io;
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::sync::Arc;

pub(crate) const CONTROL_SOCKET: &str = "control.sock";
pub(crate) const DATA_SOCKET: &str = "data.sock";

/// A path to a socket in an open folder. It is short enough to bind, however deep the folder is.
pub(crate) fn socket_path(folder: &File, name: &str) -> PathBuf {
    format!("/proc/self/fd/{}/{name}", folder.as_raw_fd()).into()
}

/// How a node introduces itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hello {
    /// The version of starplane.
    pub version: String,
    /// Where it serves HTTP.
    pub listen: Option<SocketAddr>,
    /// The longest document that it takes.
    pub document_bytes_max: usize,
    /// Its plan's [`routing_digest`](starplane_pipeline::Plan::routing_digest).
    pub routing_digest: u64,
}

/// One line of the answer to an ingest or a chore. Without a last line, the outcome is unknown.
#[derive(Debug, Serialize, Deserialize)]
pub enum Progress {
    /// The outcomes of the next records.
    Answer(Box<Answer>),
    /// All is durable.
    Done(Tally),
    /// It could not finish.
    Failed(String),
}

/// A chunk as two frames, each after its length: where its records are, and its bytes.
pub(crate) fn frames_of(Chunk { bytes, files, parts }: Chunk) -> [Bytes; 2] {
    let (layout, mut head) =
        (serde_json::to_vec(&(files, parts)).expect("these are plain values"), BytesMut::new());
    head.put_u32(layout.len() as u32);
    head.put_slice(&layout);
    head.put_u32(bytes.len() as u32);
    [head.freeze(), bytes]
}

pub(crate) fn chunk_of(layout: &[u8], bytes: Bytes) -> io::Result<Chunk> {
    let (files, parts): (Vec<Arc<str>>, Vec<Part>) = serde_json::from_slice(layout)?;
    let is_inside =
        |it: &Part| (it.file as usize) < files.len() && bytes.get(it.span.range()).is_some();
    match parts.iter().all(is_inside) {
        true => Ok(Chunk { bytes, files, parts }),
        false => Err(io::Error::other("a record lies outside its chunk")),
    }
}
