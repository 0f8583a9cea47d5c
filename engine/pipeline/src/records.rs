//! Records that come one by one, as a broker's messages and a database's rows do.

use crate::{Answer, Gateway, Terms};
use bytes::Bytes;
use starplane_codec::{Chunk, Refusal};
use starplane_runtime::Stopped;
use starplane_store::{Content, Intent, Origin};
use std::sync::Arc;

const CHUNK_BYTES: usize = 2 << 20;

impl Gateway {
    /// Offers records, each with its origin, and returns their outcomes once those are durable. It
    /// waits for a domain that lags, so none is overloaded.
    pub async fn submit_records<'a>(
        &self,
        intent: Intent,
        records: impl IntoIterator<Item = (Arc<str>, &'a [u8])>,
    ) -> Result<Answer, Stopped> {
        let terms = Terms { intent, waits: true, is_deaf: true, ..Terms::default() };
        let (mut records, mut answer) = (records.into_iter().peekable(), Answer::default());
        while records.peek().is_some() {
            let mut bytes = 0;
            let chunk = Chunk::of_records(std::iter::from_fn(|| {
                let (origin, record) = records.next_if(|_| bytes < CHUNK_BYTES)?;
                bytes += record.len();
                Some((origin, 1, record))
            }));
            answer.append(self.guard(self.submit(chunk, terms.clone())).await?);
        }
        Ok(answer)
    }

    /// Keeps in quarantine what a bridge cannot take or pass on, each with its origin.
    pub async fn set_aside(
        &self,
        records: Vec<(Arc<str>, Refusal, Vec<u8>)>,
    ) -> Result<(), Stopped> {
        if records.is_empty() {
            return Ok(());
        }
        let origins = records.iter().map(|it| it.0.clone()).collect();
        let mut batch = self.store().batch(Bytes::new(), origins);
        for (file, (_, refusal, record)) in (0..).zip(records) {
            batch.quarantine(Content::Whole(record), &refusal, Origin { file, line: 1 });
        }
        Ok(self.store().submit(batch.finish()).await?.await.map(drop)?)
    }
}
