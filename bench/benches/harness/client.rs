//! As little of an HTTP client as will do, since it shares its CPUs with what is being measured.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};

/// One connection, which is kept alive.
pub struct Connection<S> {
    stream: BufReader<S>,
    key: String,
}

impl Connection<TcpStream> {
    pub fn open(address: SocketAddr, key: &str) -> io::Result<Self> {
        let stream = TcpStream::connect(address)?;
        stream.set_nodelay(true).map(|()| Self::over(stream, key))
    }
}

impl<S: Read + Write> Connection<S> {
    pub fn over(stream: S, key: &str) -> Self {
        Self { stream: BufReader::new(stream), key: key.trim().into() }
    }

    fn head(&self, request: &str, length: u64) -> String {
        format!(
            "{request} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {}\r\n\
             Content-Type: application/json\r\nContent-Length: {length}\r\n\r\n",
            self.key
        )
    }

    /// Sends a request such as `GET /health`, and returns the answer's status and body.
    pub fn ask(&mut self, request: &str, body: &str) -> io::Result<(u16, Vec<u8>)> {
        let whole = self.head(request, body.len() as u64) + body;
        self.stream.get_mut().write_all(whole.as_bytes())?;
        self.answer()
    }

    /// Like [`Connection::ask`], with a file as the body.
    pub fn upload(&mut self, request: &str, file: std::fs::File) -> io::Result<(u16, Vec<u8>)> {
        let head = self.head(request, file.metadata()?.len());
        self.stream.get_mut().write_all(head.as_bytes())?;
        io::copy(&mut BufReader::with_capacity(256 << 10, file), self.stream.get_mut())?;
        self.answer()
    }

    fn answer(&mut self) -> io::Result<(u16, Vec<u8>)> {
        let (mut status, mut length) = (None, 0);
        for line in self.stream.by_ref().lines() {
            let line = line?;
            if line.is_empty() {
                break;
            }
            status = status.or_else(|| line.split(' ').nth(1)?.parse().ok());
            length = line
                .strip_prefix("content-length: ")
                .and_then(|it| it.parse().ok())
                .unwrap_or(length);
        }
        let mut body = vec![0; length];
        self.stream.read_exact(&mut body)?;
        Ok((status.ok_or(io::ErrorKind::UnexpectedEof)?, body))
    }
}
