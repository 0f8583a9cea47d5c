//! Asking the node that has a data directory.

use crate::owner::{self, CONTROL_SOCKET, DATA_SOCKET, Hello, Progress};
use axum::body::Body;
use bytes::Bytes;
use futures_util::TryStreamExt;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::{Method, Request, header};
use hyper_util::rt::TokioIo;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use starplane_codec::Chunk;
use starplane_domains::inquiry::Inquiry;
use starplane_pipeline::Chore;
use starplane_pipeline::Reading;
use starplane_pipeline::domain::{Call, CallError, Calling, NodeStatus, Port, Request as Asked};
use starplane_runtime::Stopped;
use starplane_runtime::mailbox::{self, Sender};
use starplane_services::attachments::Label;
use std::fs::File;
use std::io::{self, BufRead, ErrorKind};
use std::path::Path;
use std::sync::Arc;
use tokio::net::UnixStream;
use tokio::runtime::Runtime;
use tokio_util::io::{StreamReader, SyncIoBridge};

/// Why the node gave no answer.
#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    /// The socket failed.
    #[error("cannot ask the node: {0}")]
    Io(#[from] io::Error),
    /// The node said no.
    #[error("{0}")]
    Refused(String),
}

/// A node, as the owner of its data directory reaches it. Its methods block.
pub struct Client {
    /// What the node said of itself.
    pub hello: Hello,
    folder: Arc<File>,
    runtime: Runtime,
}

/// An answer that comes line by line.
pub type Lines = Box<dyn BufRead + Send>;

/// The sending half of an ingest. It ends when the last clone is dropped, or one is closed.
#[derive(Clone)]
pub struct Upload(Sender<Chunk>);

impl Upload {
    /// Sends a chunk, waiting while the node has enough.
    pub async fn send(&self, chunk: Chunk) -> Result<(), Stopped> {
        self.0.send(chunk).await
    }

    /// Ends the stream. What was sent is still answered.
    pub fn close(&self) {
        self.0.close();
    }
}

impl Client {
    /// The node that has the directory at `path`, if one does.
    pub fn connect(path: &Path) -> Result<Option<Self>, ClientError> {
        if !path.join(CONTROL_SOCKET).exists() {
            return Ok(None);
        }
        let (folder, mut builder) =
            (Arc::new(File::open(path)?), tokio::runtime::Builder::new_multi_thread());
        let runtime = builder.worker_threads(1).thread_name("client").enable_io().build()?;
        let asking = request(
            folder.clone(),
            CONTROL_SOCKET,
            Method::GET,
            "/owner/hello".into(),
            Body::empty(),
        );
        let hello: Hello = match runtime.block_on(async { read_json(asking.await?).await }) {
            // A node that was killed has left its socket behind.
            Err(ClientError::Io(error))
                if matches!(error.kind(), ErrorKind::ConnectionRefused | ErrorKind::NotFound) =>
            {
                return Ok(None);
            }
            hello => hello?,
        };
        if hello.version != env!("CARGO_PKG_VERSION") {
            let problem = format!(
                "the node runs starplane {}; restart it, or use that version",
                hello.version
            );
            return Err(ClientError::Refused(problem));
        }
        Ok(Some(Self { hello, folder, runtime }))
    }

    /// All that there is to know of the node.
    pub fn status(&self) -> Result<NodeStatus, ClientError> {
        let asking = request(
            self.folder.clone(),
            CONTROL_SOCKET,
            Method::GET,
            "/api/v1/status".into(),
            Body::empty(),
        );
        self.runtime.block_on(async { read_json(asking.await?).await })
    }

    /// Documents as they are committed, that match these pairs of `dtype`, `dataset` or `domain`
    /// and a value.
    pub fn tail(&self, filter: &[(&str, &str)]) -> Result<Lines, ClientError> {
        self.lines(Method::GET, with_query("/api/v1/tail", &filter), Body::empty())
    }

    /// The node's events.
    pub fn events(&self, filter: &[(&str, &str)]) -> Result<Lines, ClientError> {
        self.lines(Method::GET, with_query("/api/v1/events", &filter), Body::empty())
    }

    /// Asks the node's domains something.
    pub fn inquire(&self, inquiry: &Inquiry) -> Result<serde_json::Value, ClientError> {
        self.post("/owner/inquire".into(), json_body(inquiry))
    }

    /// Asks the node's shared services something. The answer is JSON.
    pub fn ask(&self, asked: &crate::services::Asked) -> Result<Box<RawValue>, ClientError> {
        self.post("/owner/ask".into(), json_body(asked))
    }

    /// Attaches a file, and returns its document.
    pub fn attach(&self, label: &Label, file: File) -> Result<serde_json::Value, ClientError> {
        self.post(with_query("/api/v1/attachments", label), crate::http::body_of(file))
    }

    fn post<T: DeserializeOwned>(&self, path: String, body: Body) -> Result<T, ClientError> {
        let asking = request(self.folder.clone(), DATA_SOCKET, Method::POST, path, body);
        self.runtime.block_on(async { read_json(asking.await?).await })
    }

    /// Has the node do a chore.
    pub fn chore(
        &self,
        chore: &Chore,
    ) -> Result<impl Iterator<Item = Progress> + use<>, ClientError> {
        self.lines(Method::POST, "/owner/chore".into(), json_body(chore)).map(progress)
    }

    /// Has the node import the database at `url`, or else its own.
    pub fn import(
        &self,
        url: Option<&str>,
    ) -> Result<impl Iterator<Item = Progress> + use<>, ClientError> {
        self.lines(Method::POST, "/owner/import".into(), json_body(&url)).map(progress)
    }

    /// Opens a stream of input that is to be read so.
    pub fn ingest(
        &self,
        reading: &Reading,
    ) -> Result<(Upload, impl Iterator<Item = Progress> + use<>), ClientError> {
        let (upload, chunks) = mailbox::bounded(4);
        let chunks = futures_util::stream::unfold(chunks, async |chunks| {
            Some((chunks.recv().await?, chunks))
        });
        let frames = futures_util::StreamExt::flat_map(chunks, |chunk| {
            futures_util::stream::iter(owner::frames_of(chunk).map(Ok::<Bytes, io::Error>))
        });
        let lines = self.lines(
            Method::POST,
            with_query("/owner/ingest", reading),
            Body::from_stream(frames),
        )?;
        Ok((Upload(upload), progress(lines)))
    }

    fn lines(&self, method: Method, path: String, body: Body) -> Result<Lines, ClientError> {
        let answer =
            self.runtime.block_on(request(self.folder.clone(), DATA_SOCKET, method, path, body))?;
        let reader = StreamReader::new(answer.into_data_stream().map_err(io::Error::other));
        Ok(Box::new(SyncIoBridge::new_with_handle(reader, self.runtime.handle().clone())))
    }
}

impl Port for Client {
    fn call(&self, call: Call) -> Calling<'_> {
        let socket =
            if matches!(call.request, Asked::Ingress(_)) { DATA_SOCKET } else { CONTROL_SOCKET };
        let asking = request(
            self.folder.clone(),
            socket,
            Method::POST,
            "/owner/call".into(),
            json_body(&call),
        );
        let reply = self.runtime.spawn(async { read_json(asking.await?).await });
        Box::pin(async {
            let reply = reply.await.unwrap_or_else(|error| Err(io::Error::other(error).into()));
            reply.map_err(|error| CallError::OutcomeUnknown(error.to_string()))?
        })
    }
}

fn progress(lines: Lines) -> impl Iterator<Item = Progress> {
    lines.split(b'\n').map_while(|line| serde_json::from_slice(&line.ok()?).ok())
}

fn with_query(path: &str, query: &impl Serialize) -> String {
    format!("{path}?{}", serde_urlencoded::to_string(query).expect("these are pairs of text"))
}

fn json_body(value: &impl Serialize) -> Body {
    serde_json::to_vec(value).expect("these are plain values").into()
}

async fn read_json<T: DeserializeOwned>(body: Incoming) -> Result<T, ClientError> {
    let bytes = body.collect().await.map_err(io::Error::other)?.to_bytes();
    Ok(serde_json::from_slice(&bytes).map_err(io::Error::from)?)
}

async fn request(
    folder: Arc<File>,
    socket: &str,
    method: Method,
    path: String,
    body: Body,
) -> Result<Incoming, ClientError> {
    let stream = UnixStream::connect(owner::socket_path(&folder, socket)).await?;
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream))
        .await
        .map_err(io::Error::other)?;
    tokio::spawn(connection);
    let request = Request::builder().method(method).uri(path).header(header::HOST, "localhost");
    let request = request
        .header(header::CONTENT_TYPE, "application/json")
        .body(body)
        .map_err(io::Error::other)?;
    let response = sender.send_request(request).await.map_err(io::Error::other)?;
    if response.status().is_success() {
        return Ok(response.into_body());
    }
    let failure: serde_json::Value = read_json(response.into_body()).await?;
    Err(ClientError::Refused(failure["msg"].as_str().unwrap_or("the node refused").into()))
}
