//! Listeners, and the threads that serve them.

use super::{Api, Door, router};
use crate::keys::{KeyError, Keys};
use crate::owner::{CONTROL_SOCKET, DATA_SOCKET, socket_path};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use starplane_pipeline::Gateway;
use starplane_runtime::{Layout, confine};
use std::fs::{File, Permissions};
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, UnixListener};
use tokio::runtime::Runtime;
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;
use tokio_io_timeout::TimeoutWriter;

/// How long to wait after the system has refused a connection, as for lack of descriptors.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(100);

/// How long a stop waits for clients to take their answers. The domains need time too.
const LAST_ANSWERS: Duration = Duration::from_secs(5);

/// Why a server could not start.
#[derive(Debug, thiserror::Error)]
pub enum ServerError {
    /// The address cannot be had.
    #[error("cannot listen on {0}: {1}; choose another address with --listen or `http.listen`")]
    Listen(SocketAddr, io::Error),
    /// A socket in the data directory cannot be made.
    #[error("cannot make the socket {}: {}", .0.display(), .1)]
    Socket(PathBuf, io::Error),
    /// The system has no thread to give.
    #[error("cannot start the HTTP threads: {0}")]
    Threads(#[from] io::Error),
    /// The keys cannot be read.
    #[error(transparent)]
    Keys(#[from] KeyError),
}

/// A node's listeners. Dropping it closes every connection at once.
pub struct Server {
    /// Whether it wrote an administrator's key, because this is the first start.
    pub made_admin_key: bool,
    api: Arc<Api>,
    folder: File,
    listeners: Vec<JoinHandle<()>>,
    bridges: Runtime,
    control: Runtime,
}

impl Server {
    /// Serves an engine, as its plan says.
    pub fn start(gateway: &Gateway) -> Result<Self, ServerError> {
        let (plan, cores) = (gateway.plan(), &gateway.plan().cores);
        // On shared CPUs, more threads would only take time from the executors.
        let count = if cores.layout() == Layout::Dedicated { cores.bridges.len() } else { 1 };
        let bridges = threads("http", count, cores.pins(&cores.bridges))?;
        let control = threads("control-http", 1, cores.pins(&[cores.control]))?;
        let bind =
            |at| bridges.block_on(TcpListener::bind(at)).map_err(|it| ServerError::Listen(at, it));
        let (public, keys) = (plan.http.listen.map(bind).transpose()?, Keys::at(&plan.data_dir));
        let made_admin_key = public.is_some() && keys.bootstrap()?;
        let listen = public.as_ref().map(TcpListener::local_addr).transpose()?;
        let (stopping, jobs, updates, large_records, questions, traffic) = Default::default();
        let api = Arc::new(Api {
            gateway: gateway.clone(),
            keys,
            listen,
            stopping,
            jobs,
            updates,
            large_records,
            questions,
            traffic,
        });
        let folder = File::open(&plan.data_dir)
            .map_err(|it| ServerError::Socket(plan.data_dir.clone(), it))?;
        let mut server =
            Self { made_admin_key, api, folder, listeners: Vec::new(), bridges, control };
        if let Some(public) = public {
            server.listeners.push(server.bridges.spawn(serve(
                server.api.clone(),
                Door::Public,
                public,
            )));
        }
        server.open_socket(DATA_SOCKET, Door::OwnerData)?;
        server.open_socket(CONTROL_SOCKET, Door::OwnerControl)?;
        Ok(server)
    }

    /// The engine has the directory's lock, so a socket that is there already is a dead node's.
    fn open_socket(&mut self, name: &str, door: Door) -> Result<(), ServerError> {
        let runtime = if door == Door::OwnerControl { &self.control } else { &self.bridges };
        let (path, _inside) = (socket_path(&self.folder, name), runtime.enter());
        let bind = || {
            self.remove_socket(name)?;
            let listener = UnixListener::bind(&path)?;
            std::fs::set_permissions(&path, Permissions::from_mode(0o600)).map(|()| listener)
        };
        let listener = bind()
            .map_err(|it| ServerError::Socket(self.api.gateway.plan().data_dir.join(name), it))?;
        self.listeners.push(runtime.spawn(serve(self.api.clone(), door, listener)));
        Ok(())
    }

    fn remove_socket(&self, name: &str) -> io::Result<()> {
        let path = socket_path(&self.folder, name);
        let is_socket = path.symlink_metadata().is_ok_and(|it| it.file_type().is_socket());
        if is_socket { std::fs::remove_file(path) } else { Ok(()) }
    }

    /// Where it serves HTTP.
    pub fn address(&self) -> Option<SocketAddr> {
        self.api.listen
    }

    /// Takes no more requests, ends every stream, and waits a little for the answers, though not
    /// past `deadline`.
    pub fn stop(mut self, deadline: Instant) {
        let deadline = deadline.min(Instant::now() + LAST_ANSWERS);
        self.api.stopping.cancel();
        let ended = futures_util::future::join_all(self.listeners.drain(..));
        drop(
            self.control.block_on(async { tokio::time::timeout_at(deadline.into(), ended).await }),
        );
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        [CONTROL_SOCKET, DATA_SOCKET].into_iter().for_each(|name| drop(self.remove_socket(name)));
    }
}

fn threads(name: &str, count: usize, cpus: Vec<usize>) -> io::Result<Runtime> {
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads(count)
        .thread_name(name)
        .thread_stack_size(8 << 20)
        .on_thread_start(move || confine(&cpus).unwrap_or_else(|error| tracing::warn!("{error}")))
        .enable_all()
        .build()
}

trait Listener: Send + Sync + 'static {
    type Stream: AsyncRead + AsyncWrite + Send + Unpin + 'static;

    fn next(&self) -> impl Future<Output = io::Result<Self::Stream>> + Send;
}

impl Listener for TcpListener {
    type Stream = tokio::net::TcpStream;

    async fn next(&self) -> io::Result<Self::Stream> {
        let (stream, _) = self.accept().await?;
        stream.set_nodelay(true).map(|()| stream)
    }
}

impl Listener for UnixListener {
    type Stream = tokio::net::UnixStream;

    /// Another user could have connected before the socket had its permissions.
    async fn next(&self) -> io::Result<Self::Stream> {
        let (stream, _) = self.accept().await?;
        let is_owner =
            [0, rustix::process::geteuid().as_raw()].contains(&stream.peer_cred()?.uid());
        if is_owner { Ok(stream) } else { Err(ErrorKind::PermissionDenied.into()) }
    }
}

/// Serves a listener until the node stops. Connections past the limit wait to be accepted.
async fn serve(api: Arc<Api>, door: Door, listener: impl Listener) {
    let (limits, service) =
        (&api.gateway.plan().http, TowerToHyperService::new(router(&api, door)));
    let (room, open, mut settings) = (
        Arc::new(Semaphore::new(limits.connections_max)),
        GracefulShutdown::new(),
        http1::Builder::new(),
    );
    settings.timer(TokioTimer::new()).header_read_timeout(limits.idle_timeout);
    let accepting = async {
        while let Ok(place) = room.clone().acquire_owned().await {
            match listener.next().await {
                Ok(stream) => {
                    // The owner may leave `tail` in a pager. Nobody else keeps a place by not
                    // reading.
                    let mut stream = Box::pin(TimeoutWriter::new(stream));
                    stream
                        .as_mut()
                        .set_timeout_pinned((door == Door::Public).then_some(limits.idle_timeout));
                    let connection = open
                        .watch(settings.serve_connection(TokioIo::new(stream), service.clone()));
                    tokio::spawn(async move { drop((connection.await, place)) });
                }
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(ACCEPT_BACKOFF).await;
                }
            }
        }
    };
    api.stopping.run_until_cancelled(accepting).await;
    drop(listener);
    open.shutdown().await;
}
