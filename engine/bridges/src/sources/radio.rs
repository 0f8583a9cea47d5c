//! A radio receiver, over TCP or UDP. Its one stream outlasts its connections, so its tracks do too.

use crate::routes::post::Post;
use crate::routes::session::{Break, Session, drive};
use futures_lite::FutureExt;
use starplane_codec::Supply;
use starplane_pipeline::transport::Count;
use starplane_pipeline::{Answers, Chunker, Framing, Gateway, Source};
use starplane_runtime::{Stopped, lock};
use std::net::SocketAddr;
use std::time::Duration;
use tokio::io::AsyncReadExt;
use tokio::net::{TcpStream, UdpSocket};
use tokio::time::timeout;

const CONNECT_TIME: Duration = Duration::from_secs(10);
/// The longest datagram, and a line break.
const DATAGRAM_BYTES: usize = 1 << 16;
/// What the kernel is asked to hold while the disk is slow. `net.core.rmem_max` caps it.
const UDP_BUFFER_BYTES: usize = 8 << 20;
/// The part of the route that reports silence.
const SILENCE: usize = 1;

struct Stream<'a> {
    post: &'a Post,
    gateway: &'a Gateway,
    framing: Framing,
    source: Source,
    answers: Answers,
}

pub(super) fn connect(post: &Post, gateway: &Gateway, address: &str) -> Result<(), String> {
    post.ready();
    Stream::run(post, gateway, async |stream| stream.read_tcp(address).await)
}

pub(super) fn listen(post: &Post, gateway: &Gateway, address: SocketAddr) -> Result<(), String> {
    Stream::run(post, gateway, async |stream| stream.read_udp(address).await)
}

impl<'a> Stream<'a> {
    fn run(
        post: &'a Post,
        gateway: &'a Gateway,
        read: impl AsyncFn(&Self) -> Session,
    ) -> Result<(), String> {
        let (framing, (source, answers)) =
            (Framing::of(post.plan().decoding.as_ref()), gateway.source(post.source_terms()));
        let stream = Self { post, gateway, framing, source, answers };
        let stopping = async || {
            post.stopping().await;
            Ok(())
        };
        let ended = post.persist(async || stopping().or(read(&stream)).or(stream.count()).await);
        stream.source.close();
        drive(stream.count())
            .map_err(|error| error.to_string())?
            .map_err(|it| it.to_string())
            .and(ended)
    }

    /// Takes the answers, until the stream has ended.
    async fn count(&self) -> Session {
        while let Some(answer) = self.gateway.guard(self.answers.next()).await? {
            self.post.count_refusals(&answer);
        }
        Ok(())
    }

    fn chunker(&self) -> Chunker {
        let mut chunker = Chunker::new(self.gateway.plan().limits, self.framing);
        chunker.begin(&self.post.source_origin());
        chunker
    }

    async fn send(&self, chunker: &mut Chunker) -> Result<(), Stopped> {
        chunker.split(Supply::Paused);
        match chunker.take() {
            Some(chunk) => self.source.send(chunk).await,
            None => Ok(()),
        }
    }

    fn silence(&self) -> String {
        format!("has heard nothing for {:?}", self.post.plan().timeout)
    }

    /// A connection that is silent may be dead, so it is made afresh.
    async fn read_tcp(&self, address: &str) -> Session {
        let (post, mut chunker) = (self.post, self.chunker());
        let lost =
            |error: std::io::Error| Break::Outage(format!("cannot read from {address}: {error}"));
        let connecting = timeout(CONNECT_TIME, TcpStream::connect(address)).await;
        let mut socket = connecting.unwrap_or_else(|late| Err(late.into())).map_err(lost)?;
        post.count(Count::Connections, 1);
        post.working();
        loop {
            let Ok(read) = timeout(post.plan().timeout, socket.read(chunker.room())).await else {
                post.hindered(SILENCE, Some(&self.silence()));
                return Err(Break::Outage(self.silence()));
            };
            let length = read.map_err(lost)?;
            if length == 0 {
                return Err(Break::Outage(format!("{address} has closed the connection")));
            }
            post.hindered(SILENCE, None);
            post.count_received(length);
            chunker.advance(length);
            self.send(&mut chunker).await?;
        }
    }

    /// A datagram ends a line.
    async fn read_udp(&self, address: SocketAddr) -> Session {
        let (post, mut chunker) = (self.post, self.chunker());
        let failed =
            |error: std::io::Error| Break::Mistake(format!("cannot listen on {address}: {error}"));
        let socket = UdpSocket::bind(address).await.map_err(failed)?;
        rustix::net::sockopt::set_socket_recv_buffer_size(&socket, UDP_BUFFER_BYTES)
            .map_err(|it| failed(it.into()))?;
        *lock(&post.transport.addresses) =
            vec![format!("udp://{}", socket.local_addr().map_err(failed)?)];
        post.working();
        loop {
            let Ok(ready) = timeout(post.plan().timeout, socket.readable()).await else {
                post.hindered(SILENCE, Some(&self.silence()));
                continue;
            };
            ready.map_err(failed)?;
            while let Some(room) = chunker.room().get_mut(..DATAGRAM_BYTES)
                && let Ok(length) = socket.try_recv(room)
            {
                let is_open = self.framing == Framing::Lines && !room[..length].ends_with(b"\n");
                room[length] = b'\n';
                chunker.advance(length + usize::from(is_open));
                post.count_received(length);
                post.hindered(SILENCE, None);
            }
            self.send(&mut chunker).await?;
        }
    }
}
