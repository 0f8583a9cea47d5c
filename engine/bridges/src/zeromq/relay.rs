//! Keeping an `ipc` sender's last messages.
//!
//! If a Unix socket hangs up while libzmq's queue is full, libzmq drops what the kernel still holds.
//! A PUSH sender that closes behind a busy disk would lose its tail so. Its bytes therefore pass
//! through here, where its close becomes a half-close, which libzmq reads to the end.

use super::ipc::{self, Nameless, SocketFile};
use futures_lite::FutureExt;
use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};
use starplane_runtime::oneshot;
use std::io;
use std::os::unix::net;
use std::path::{Path, PathBuf};
use std::thread::JoinHandle;
use std::time::Duration;
use tokio::io::{AsyncWriteExt, Interest, copy, sink};
use tokio::net::{UnixListener, UnixStream};

const PIPE_BYTES: usize = 1 << 20;
const RETRY_AFTER: Duration = Duration::from_millis(100);

/// Its thread, and every connection, ends with it.
pub(super) struct Relay {
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
    /// Where libzmq's end is.
    inner: Nameless,
    _file: Option<SocketFile>,
}

impl Drop for Relay {
    fn drop(&mut self) {
        let (stop, thread) = self.running.take().expect("it is dropped once");
        drop((stop.send(()), thread.join()));
    }
}

impl Relay {
    /// Listens at `path` for `socket`.
    pub fn bind(socket: &zmq::Socket, path: &Path, group: bool) -> io::Result<Self> {
        let (file, listener) = ipc::bind(path, group, |draft| net::UnixListener::bind(draft))?;
        let (inner, ()) = Nameless::bind(|draft| Ok(socket.bind(&ipc::address(draft))?))?;
        let onward = inner.path();
        Self::start(listener, inner, Some(file), async move |listener| {
            loop {
                let pair = async {
                    Ok::<_, io::Error>((
                        listener.accept().await?.0,
                        UnixStream::connect(&onward).await?,
                    ))
                };
                match pair.await {
                    Ok((sender, own)) => drop(tokio::spawn(pass(sender, own))),
                    Err(_) => tokio::time::sleep(RETRY_AFTER).await,
                }
            }
        })
    }

    /// Keeps connecting to `path`, for a socket that connects to [`Relay::address`].
    pub fn connect(path: PathBuf) -> io::Result<Self> {
        let (inner, listener) = Nameless::bind(|draft| net::UnixListener::bind(draft))?;
        Self::start(listener, inner, None, async move |listener| {
            loop {
                if let Ok(sender) = UnixStream::connect(&path).await
                    && let Ok((own, _)) = listener.accept().await
                {
                    pass(sender, own).await;
                }
                tokio::time::sleep(RETRY_AFTER).await;
            }
        })
    }

    pub fn address(&self) -> String {
        ipc::address(&self.inner.path())
    }

    fn start(
        listener: net::UnixListener,
        inner: Nameless,
        _file: Option<SocketFile>,
        serve: impl AsyncFnOnce(UnixListener) + Send + 'static,
    ) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        listener.set_nonblocking(true)?;
        let listener = runtime.block_on(async { UnixListener::from_std(listener) })?;
        let (stop, stopped) = oneshot::channel();
        let run = move || runtime.block_on(serve(listener).or(async { _ = stopped.await }));
        let thread = std::thread::Builder::new().name("zeromq".into()).spawn(run)?;
        Ok(Self { running: Some((stop, thread)), inner, _file })
    }
}

/// Passes bytes both ways, until libzmq closes its end.
async fn pass(sender: UnixStream, own: UnixStream) {
    let ((from_sender, mut to_sender), (mut from_own, mut to_own)) =
        (sender.into_split(), own.into_split());
    let inward = async {
        let _ = pump(from_sender.as_ref(), to_own.as_ref()).await;
        let _ = to_own.shutdown().await;
        std::future::pending().await
    };
    let outward = async {
        let _ = copy(&mut from_own, &mut to_sender).await;
        let _ = copy(&mut from_own, &mut sink()).await;
    };
    outward.or(inward).await;
}

/// Moves all that comes, through a pipe, so that the kernel need not copy it.
async fn pump(from: &UnixStream, to: &UnixStream) -> io::Result<()> {
    let ((out, into), flags) = (pipe_with(PipeFlags::CLOEXEC)?, SpliceFlags::NONBLOCK);
    // A smaller one only costs more calls.
    let _ = fcntl_setpipe_size(&into, PIPE_BYTES);
    loop {
        let take = || Ok(splice(from, None, &into, None, PIPE_BYTES, flags)?);
        let mut held @ 1.. = from.async_io(Interest::READABLE, take).await? else { return Ok(()) };
        while held > 0 {
            held -= to
                .async_io(Interest::WRITABLE, || Ok(splice(&out, None, to, None, held, flags)?))
                .await?;
        }
    }
}
