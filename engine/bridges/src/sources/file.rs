//! A log file, followed as it grows and is rotated.
//!
//! A file is known by its inode and by its first bytes, since an inode is used again. One that is renamed
//! is read to its end before its successor is begun, also after a restart, if it is still in its folder.

use super::collector::{Collector, collect};
use crate::routes::post::Post;
use crate::routes::session::{Break, Session};
use starplane_codec::Heading;
use starplane_pipeline::{Framing, Gateway};
use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::time::{Duration, Instant};
use xxhash_rust::xxh3::xxh3_64;

const POLL: Duration = Duration::from_millis(100);
/// A writer may go on with a renamed file until it is told to open another.
const LINGER: Duration = Duration::from_secs(2);
const PIECE_BYTES: usize = 512 << 10;
/// How much of a file's start it is known by.
const START_BYTES: u64 = 4096;

/// How far the following has come. Its text sorts as it does.
#[derive(Clone, Copy, Default)]
struct Place {
    /// How many files have gone before.
    number: u64,
    offset: u64,
    inode: u64,
    /// A hash of the file's start, as far as that has been read.
    mark: u64,
}

impl Place {
    fn parse(text: &str) -> Option<Self> {
        let numbers: Vec<_> =
            text.split('-').map(|it| u64::from_str_radix(it, 16).ok()).collect::<Option<_>>()?;
        let [number, offset, inode, mark] = numbers.try_into().ok()?;
        Some(Self { number, offset, inode, mark })
    }

    fn text(&self) -> String {
        [self.number, self.offset, self.inode, self.mark].map(|it| format!("{it:016x}")).join("-")
    }
}

struct Followed {
    file: File,
    place: Place,
    /// For a format that has one.
    heading: Option<Heading>,
}

/// Up to `length` bytes from `offset` on.
fn read(file: &File, offset: u64, length: usize) -> io::Result<Vec<u8>> {
    let mut bytes =
        vec![0; file.metadata()?.len().saturating_sub(offset).min(length as u64) as usize];
    let length = file.read_at(&mut bytes, offset)?;
    bytes.truncate(length);
    Ok(bytes)
}

fn mark(file: &File, offset: u64) -> io::Result<u64> {
    Ok(xxh3_64(&read(file, 0, offset.min(START_BYTES) as usize)?))
}

impl Followed {
    /// Goes on from `place` in a file, or without an offset, begins it.
    fn open(path: &Path, place: Place, is_headed: bool) -> io::Result<Self> {
        if !path.metadata()?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let file = File::open(path)?;
        let mark = if place.offset == 0 { mark(&file, 0)? } else { place.mark };
        let place = Place { inode: file.metadata()?.ino(), mark, ..place };
        let mut followed = Self { file, place, heading: is_headed.then(Heading::default) };
        followed.pass(&read(&followed.file, 0, place.offset.min(64 << 10) as usize)?);
        Ok(followed)
    }

    /// Whether what has been read is still there.
    fn is_intact(&self) -> io::Result<bool> {
        let Place { offset, mark: known, .. } = self.place;
        Ok(self.file.metadata()?.len() >= offset && mark(&self.file, offset)? == known)
    }

    /// The file that `place` is in, under whatever name it now has in the folder of `path`. If it was
    /// copied and then cut short, that is the copy.
    fn find(path: &Path, place: Place, is_headed: bool) -> Option<Self> {
        let stem = path.file_stem()?.as_encoded_bytes();
        let others = path.parent()?.read_dir().ok()?.flatten().map(|it| it.path());
        let is_same = |it: &Path| it.metadata().is_ok_and(|it| it.ino() == place.inode);
        let is_copy = |it: &Path| {
            place.offset > 0
                && it.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(stem))
        };
        let mut paths: Vec<_> = others.filter(|it| is_same(it) || is_copy(it)).collect();
        paths.sort_by_key(|it| !is_same(it));
        paths
            .iter()
            .filter_map(|it| Self::open(it, place, is_headed).ok())
            .find(|it| it.is_intact().unwrap_or(false))
    }

    fn pass(&mut self, mut lines: &[u8]) {
        while let Some(heading) = self.heading.as_mut().filter(|_| !lines.is_empty()) {
            let (own, others) = heading.advance(lines);
            lines = &lines[own + others..];
        }
    }

    /// Stores the next whole lines, or if the file `is_finished`, whatever is left. Says whether there
    /// were any. A line past `bytes_max` is refused in pieces.
    async fn forward(
        &mut self,
        collector: &Collector<'_>,
        bytes_max: usize,
        is_finished: bool,
    ) -> Session<bool> {
        let mut bytes = read(&self.file, self.place.offset, PIECE_BYTES).map_err(outage)?;
        if bytes.len() == PIECE_BYTES && !bytes.contains(&b'\n') {
            bytes = read(&self.file, self.place.offset, bytes_max + 2).map_err(outage)?;
        }
        let whole = bytes.iter().rposition(|&it| it == b'\n').map(|it| it + 1);
        bytes.truncate(whole.unwrap_or(if is_finished || bytes.len() > bytes_max {
            bytes.len()
        } else {
            0
        }));
        if bytes.is_empty() {
            return Ok(false);
        }
        let text = [self.heading.as_ref().map_or("", Heading::text).as_bytes(), &bytes].concat();
        self.pass(&bytes);
        self.place.offset += bytes.len() as u64;
        if self.place.offset - (bytes.len() as u64) < START_BYTES {
            self.place.mark = mark(&self.file, self.place.offset).map_err(outage)?;
        }
        collector.store(text.into(), Some(self.place.text())).await.map(|()| true)
    }
}

fn outage(error: io::Error) -> Break {
    Break::Outage(format!("cannot read its file: {error}"))
}

/// One session.
pub(super) async fn follow(post: &Post, gateway: &Gateway, path: &Path) -> Session {
    let is_headed = Framing::of(post.plan().decoding.as_ref()) == Framing::Headed;
    let bytes_max = gateway.plan().limits.bytes_max;
    let after = |place: Place| {
        Followed::open(path, Place { number: place.number + 1, ..Place::default() }, is_headed)
            .map_err(outage)
    };
    let resume = |place: Place| {
        match Followed::find(path, place, is_headed) {
        Some(found) => Ok(found),
        None => after(place).inspect(|_| {
            if place.offset > 0 {
                tracing::warn!("{}: the file that it was reading is gone; ingest any that were rotated meanwhile", post.plan().path());
            }
        }),
    }
    };
    collect(post, gateway, &path.to_string_lossy(), async |collector| {
        let saved = collector.resume.as_deref().and_then(Place::parse);
        let (mut followed, mut replaced_since) =
            (saved.map_or_else(|| after(Place::default()), resume)?, None);
        post.working();
        loop {
            if !followed.is_intact().map_err(outage)? {
                followed = resume(followed.place)?;
            }
            let is_finished = replaced_since.is_some_and(|it: Instant| it.elapsed() >= LINGER);
            if followed.forward(collector, bytes_max, is_finished).await? {
                tokio::task::yield_now().await;
                continue;
            } else if is_finished {
                followed = after(followed.place)?;
            }
            let is_replaced = path.metadata().is_ok_and(|it| it.ino() != followed.place.inode);
            replaced_since = is_replaced
                .then(|| replaced_since.filter(|_| !is_finished).unwrap_or_else(Instant::now));
            tokio::time::sleep(POLL).await;
        }
    })
    .await
}
