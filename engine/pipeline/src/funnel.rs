//! Many small messages, each with an answer of its own, for the price of one stream.
//!
//! A commit costs far more than a document does. So while the store is busy, messages are gathered
//! into one chunk, and when it is idle, each goes at once. Their order is kept.

use crate::{Answer, Answers, Framing, Gateway, Source, Terms};
use bytes::Bytes;
use futures_lite::FutureExt;
use futures_lite::future::try_zip;
use starplane_codec::{Chunk, Excerpt, Form, Limits, Packet, Part, Refusal, Span};
use starplane_runtime::mailbox::{self, Receiver, Sender};
use starplane_runtime::{Budget, Permit, Stopped, Watermark};
use std::sync::Arc;

/// How many messages may wait to be gathered.
const WAITING_MAX: usize = 1024;
/// A chunk leaves once it has this much.
const CHUNK_BYTES: usize = 1 << 20;
const CHUNK_MESSAGES: usize = 8192;
/// One that has less waits while this many are unanswered.
const SHORT_CHUNKS_MAX: u64 = 2;
const CHUNKS_MAX: usize = 128;

/// What one message offers.
pub enum Offer {
    /// Records, in any layout that a file may have.
    Text(Bytes),
    /// A record in each envelope.
    Packet(Packet),
    /// Nothing that can be read. What stands for it goes to quarantine.
    Refused(Box<(Refusal, Option<Excerpt>)>),
}

/// A lone envelope may hold any text.
impl From<Packet> for Offer {
    fn from(packet: Packet) -> Self {
        if packet.envelopes().len() == 1 {
            return Self::Text(packet.bytes().slice_ref(packet.last_payload()));
        }
        Self::Packet(packet)
    }
}

impl Offer {
    fn bytes(&self) -> &Bytes {
        static NONE: Bytes = Bytes::new();
        match self {
            Self::Text(bytes) => bytes,
            Self::Packet(packet) => packet.bytes(),
            Self::Refused(_) => &NONE,
        }
    }

    /// The memory that it holds.
    fn weight(&self) -> usize {
        match self {
            Self::Refused(refused) => refused.1.as_ref().map_or(0, |it| it.prefix.len()),
            _ => self.bytes().len(),
        }
    }

    /// Whether it is worth a commit of its own, so that it need never be copied.
    fn stands_alone(&self) -> bool {
        self.weight()
            >= match self {
                Self::Text(_) => CHUNK_BYTES / 2,
                Self::Packet(_) => 64 << 10,
                Self::Refused(_) => 8 << 10,
            }
    }
}

type Waiting<T> = (T, Offer, Permit);

/// The way in for one sender's messages, each with a tag `T`. Dropping it ends the stream.
pub struct Funnel<T> {
    offers: Sender<Waiting<T>>,
    budget: Budget,
}

impl<T> Funnel<T> {
    /// How much may wait to be gathered.
    pub const WAITING_BYTES_MAX: usize = 4 << 20;

    /// Takes a message, waiting while the engine has enough. If the wait is given up, the message
    /// is not taken.
    pub async fn offer(&self, tag: T, offer: Offer) -> Result<(), Stopped> {
        let permit = self.budget.acquire(offer.weight()).await;
        self.offers.send((tag, offer, permit)).await
    }
}

/// A chunk in the making.
struct Gathering {
    origin: Arc<str>,
    limits: Limits,
    framing: Framing,
    /// A first message, which is not copied unless another joins it.
    first: Bytes,
    copied: Vec<u8>,
    parts: Vec<Part>,
    messages: u32,
}

impl Gateway {
    /// Opens a stream of messages, whose records are known by `origin` in quarantine. The future
    /// must be run: it calls `answered` for each message in turn, once its outcomes are durable.
    /// An answer lists up to 1024 refusals, and its readout may be of other messages too.
    pub fn funnel<T, A: FnMut(T, Answer)>(
        &self,
        origin: &str,
        terms: Terms,
        answered: A,
    ) -> (Funnel<T>, impl Future<Output = Result<(), Stopped>> + use<T, A>) {
        let (limits, framing) = (self.plan().limits, Framing::of(terms.decoding.as_ref()));
        let (first, copied, parts, messages) = Default::default();
        let chunk =
            Gathering { origin: origin.into(), limits, framing, first, copied, parts, messages };
        let (source, answers) = self.source(Terms { itemized: true, ..terms });
        let ((offers, waiting), (sent, unanswered)) =
            (mailbox::bounded(WAITING_MAX), mailbox::bounded(CHUNKS_MAX));
        let (gateway, done) = (self.clone(), Watermark::default());
        let work = async move {
            let gathering = gather(chunk, waiting, source, sent, &done);
            gateway
                .guard(try_zip(gathering, distribute(answers, unanswered, &done, answered)))
                .await
        };
        (Funnel { offers, budget: Budget::new(Funnel::<T>::WAITING_BYTES_MAX) }, async {
            work.await.map(drop)
        })
    }
}

async fn gather<T>(
    mut chunk: Gathering,
    waiting: Receiver<Waiting<T>>,
    source: Source,
    sent: Sender<Vec<T>>,
    answered: &Watermark,
) -> Result<(), Stopped> {
    let (mut next, mut chunks) = (waiting.recv().await, 0u64);
    while next.is_some() {
        let mut tags = Vec::new();
        while let Some((tag, offer, _)) = next.take_if(|it| tags.is_empty() || !it.1.stands_alone())
        {
            tags.push(tag);
            if chunk.add(offer) {
                break;
            }
            let is_due = async {
                answered.reached((chunks + 1).saturating_sub(SHORT_CHUNKS_MAX)).await;
                None
            };
            next = waiting.recv().or(is_due).await;
        }
        sent.send(tags).await?;
        source.send(chunk.take()).await?;
        chunks += 1;
        if next.is_none() {
            next = waiting.recv().await;
        }
    }
    Ok(())
}

impl Gathering {
    /// Adds a message, and says whether the chunk is full.
    fn add(&mut self, offer: Offer) -> bool {
        let (file, stands_alone, bytes) = (self.messages, offer.stands_alone(), offer.bytes());
        if file == 1 {
            self.copied.extend_from_slice(&std::mem::take(&mut self.first));
        }
        let start = self.copied.len();
        let all = match file {
            0 => {
                self.first = bytes.clone();
                &self.first[..]
            }
            _ => {
                self.copied.extend_from_slice(bytes);
                &self.copied
            }
        };
        match offer {
            Offer::Text(_) => {
                self.framing.split_whole(self.limits, all, start, file, &mut self.parts)
            }
            Offer::Packet(packet) => {
                self.parts.extend((1..).zip(packet.envelopes()).map(|(line, (_, place))| {
                    let span = Span::new(start + place.start(), start + place.end());
                    Part { file, line, span, form: Form::Records }
                }));
            }
            Offer::Refused(refused) => {
                let (span, form) = (Span::default(), Form::Refused(refused));
                self.parts.push(Part { file, line: 1, span, form });
            }
        }
        self.messages += 1;
        stands_alone
            || all.len() >= CHUNK_BYTES
            || self.parts.len().max(file as usize) >= CHUNK_MESSAGES
    }

    fn take(&mut self) -> Chunk {
        let files = vec![self.origin.clone(); std::mem::take(&mut self.messages) as usize];
        let bytes = match files.len() {
            1 => std::mem::take(&mut self.first),
            _ => {
                // Budgets count a chunk's length, so it must not hold on to much more.
                let next = Vec::with_capacity(self.copied.len() * 9 / 8);
                std::mem::replace(&mut self.copied, next).into_boxed_slice().into()
            }
        };
        Chunk { bytes, files, parts: std::mem::take(&mut self.parts) }
    }
}

/// Shares the answers to each chunk among its messages.
async fn distribute<T>(
    answers: Answers,
    unanswered: Receiver<Vec<T>>,
    done: &Watermark,
    mut answered: impl FnMut(T, Answer),
) -> Result<(), Stopped> {
    let prompted = async || loop {
        match answers.next().await? {
            Some(answer) if answer.is_unprompted => {}
            next => return Ok::<_, Stopped>(next),
        }
    };
    while let Some(first) = prompted().await? {
        let (mut tags, mut file) = (unanswered.recv().await.ok_or(Stopped)?.into_iter(), 0);
        let (mut next, mut own) = (Some(first), Answer::default());
        while let Some(part) = next.take() {
            let (mut refused, mut passed) = (part.refused.into_iter(), 0);
            for (next, counts) in part.by_file {
                for tag in tags.by_ref().take((next - std::mem::replace(&mut file, next)) as usize)
                {
                    answered(tag, std::mem::take(&mut own));
                }
                let mut refused: Vec<_> =
                    refused.by_ref().take(counts.refused() as usize).collect();
                refused.iter_mut().for_each(|it| it.position = it.position.saturating_sub(passed));
                passed += counts.read() as usize;
                let overload = (counts.overloaded > 0).then(|| part.overload.clone()).flatten();
                let unkept = part.unkept.min(counts.refused());
                own.append(Answer { counts, refused, overload, unkept, ..Answer::default() });
                own.refused.truncate(Answer::REFUSED_MAX);
            }
            own.readout += part.readout;
            if part.is_partial {
                next = Some(prompted().await?.ok_or(Stopped)?);
            }
        }
        done.bump();
        tags.for_each(|tag| answered(tag, std::mem::take(&mut own)));
    }
    Ok(())
}
