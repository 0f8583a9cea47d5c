//! Keeping from lapin what it cannot read.
//!
//! A broker passes on any bytes as a routing key, a property or a header's name. lapin ends the
//! connection at one that is not UTF-8, so that message would block its queue for ever. Its
//! properties are dropped here instead, and its key's odd bytes become `?`.

use amq_protocol::frame::parse_frame;
use amq_protocol::protocol::constants::{
    FRAME_BODY, FRAME_END, FRAME_HEADER, FRAME_HEARTBEAT, FRAME_METHOD,
};
use amq_protocol::tcp::{AMQPUriTcpExt, OwnedTLSConfig};
use async_rs::traits::Reactor;
use async_rs::util::RuntimeParts;
use async_rs::{Runtime, Tokio};
use futures_lite::{AsyncRead, AsyncWrite, Stream};
use lapin::uri::AMQPUri;
use lapin::{AsyncTcpStream, Connection, ConnectionProperties};
use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

/// A frame's type, channel and length.
const PREFIX: usize = 7;
/// A content header's class, weight and size, which come before its properties.
const HEADER_START: usize = 12;
/// The class and method of `basic.deliver`.
const DELIVER: [u8; 4] = [0, 60, 0, 60];
/// A frame that is longer is passed on unseen, for lapin to refuse.
const FRAME_BYTES_MAX: usize = 16 << 20;

/// Like [`Connection::connect`], through a sieve.
pub(super) async fn connect(
    uri: AMQPUri,
    tls: OwnedTLSConfig,
    properties: ConnectionProperties,
) -> lapin::Result<Connection> {
    let (tokio, plain) = (Tokio::current(), Runtime::tokio_current());
    let runtime = Runtime::new(RuntimeParts::new(tokio.clone(), Sieving(tokio)));
    let open = async move |uri: AMQPUri, _| {
        let inner = uri.connect_with_config_async(tls.as_ref(), &plain).await?;
        Ok(AsyncTcpStream::Plain(Sieve { inner, buffer: Vec::new(), given: 0, sifted: 0 }))
    };
    Connection::connector(uri, runtime, open, properties).await
}

/// Mends the whole frames at the start of `buffer`, and returns where they end.
fn sift(buffer: &mut Vec<u8>) -> usize {
    let mut at = 0;
    while let Some(&[kind, _, _, ref length @ ..]) = buffer[at..].first_chunk::<PREFIX>() {
        let length = u32::from_be_bytes(*length) as usize;
        if ![FRAME_METHOD, FRAME_HEADER, FRAME_BODY, FRAME_HEARTBEAT].contains(&kind)
            || length > FRAME_BYTES_MAX
        {
            return buffer.len();
        }
        let mut end = at + PREFIX + length + 1;
        let Some(frame) = buffer.get_mut(at..end) else { break };
        if kind == FRAME_HEADER && length > HEADER_START && parse_frame(&*frame).is_err() {
            frame[3..PREFIX].copy_from_slice(&(HEADER_START as u32 + 2).to_be_bytes());
            let properties = at + PREFIX + HEADER_START;
            buffer.splice(properties..end, [0, 0, FRAME_END]);
            end = properties + 3;
        } else if kind == FRAME_METHOD && frame[PREFIX..].starts_with(&DELIVER) {
            mend_key(&mut frame[PREFIX + DELIVER.len()..PREFIX + length]);
        }
        at = end;
    }
    at
}

/// A delivery has a consumer's tag, a number, a flag, an exchange and a key. Each text has a byte
/// before it that gives its length.
fn mend_key(delivery: &mut [u8]) -> Option<()> {
    let exchange = 1 + usize::from(*delivery.first()?) + 9;
    let key = exchange + 1 + usize::from(*delivery.get(exchange)?) + 1;
    let key = delivery.get_mut(key..).filter(|it| str::from_utf8(it).is_err())?;
    key.iter_mut().filter(|it| !it.is_ascii()).for_each(|it| *it = b'?');
    Some(())
}

struct Sieve {
    inner: AsyncTcpStream<<Tokio as Reactor>::TcpStream>,
    /// What has been read. It has been given out up to `given`, and may be up to `sifted`.
    buffer: Vec<u8>,
    given: usize,
    sifted: usize,
}

impl AsyncRead for Sieve {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context,
        out: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        let Self { inner, buffer, given, sifted } = self.get_mut();
        while given == sifted {
            let length = ready!(Pin::new(&mut *inner).poll_read(context, out))?;
            if length == 0 {
                return Poll::Ready(Ok(0));
            }
            buffer.drain(..std::mem::take(given));
            buffer.extend_from_slice(&out[..length]);
            *sifted = sift(buffer);
        }
        let length = out.len().min(*sifted - *given);
        out[..length].copy_from_slice(&buffer[*given..][..length]);
        *given += length;
        Poll::Ready(Ok(length))
    }
}

impl AsyncWrite for Sieve {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.inner).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_flush(context)
    }

    fn poll_close(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_close(context)
    }
}

/// lapin takes its stream's type from its reactor. This has tokio's timers, and makes no stream: a
/// sieve goes above TLS, so only [`connect`] can.
#[derive(Clone, Debug)]
struct Sieving(Tokio);

impl Reactor for Sieving {
    type TcpStream = Sieve;
    type Sleep = <Tokio as Reactor>::Sleep;

    fn register<H>(
        &self,
        _: H,
    ) -> io::Result<impl AsyncRead + AsyncWrite + Send + Unpin + 'static> {
        Err::<Sieve, _>(io::ErrorKind::Unsupported.into())
    }

    fn sleep(&self, time: Duration) -> Self::Sleep {
        self.0.sleep(time)
    }

    fn interval(&self, time: Duration) -> impl Stream<Item = Instant> + Send + 'static {
        self.0.interval(time)
    }

    fn tcp_connect_addr(
        &self,
        _: SocketAddr,
    ) -> impl Future<Output = io::Result<Sieve>> + Send + 'static {
        std::future::ready(Err(io::ErrorKind::Unsupported.into()))
    }
}
