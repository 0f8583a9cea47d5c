//! Counting what matches, and keeping the best of it in an order that paging can go on from.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use tantivy::collector::{Collector, SegmentCollector};
use tantivy::columnar::Column;
use tantivy::{DateTime, DocId, Score, SegmentOrdinal, SegmentReader};

/// What comes first.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Order {
    /// The latest `date_updated`.
    #[default]
    #[serde(alias = "-date_updated")]
    Newest,
    /// The earliest.
    #[serde(alias = "date_updated")]
    Oldest,
    /// The best match, by BM25.
    Relevance,
}

/// A match's place in the order, where the greatest is first, and its address.
pub(crate) type Rank = (i64, u64);

#[derive(Clone, Copy)]
pub(crate) struct Ranking {
    pub order: Order,
    pub limit: usize,
    /// The last of the page before.
    pub after: Option<Rank>,
}

pub(crate) struct Best {
    ranking: Ranking,
    times: Column<DateTime>,
    addresses: Column<u64>,
    count: u64,
    kept: BinaryHeap<Reverse<Rank>>,
}

impl Collector for Ranking {
    type Fruit = (u64, Vec<Rank>);
    type Child = Best;

    fn for_segment(&self, _: SegmentOrdinal, segment: &SegmentReader) -> tantivy::Result<Best> {
        let (times, addresses) =
            (segment.fast_fields().date("date_updated")?, segment.fast_fields().u64("address")?);
        Ok(Best { ranking: *self, times, addresses, count: 0, kept: BinaryHeap::new() })
    }

    fn requires_scoring(&self) -> bool {
        self.order == Order::Relevance
    }

    fn merge_fruits(&self, parts: Vec<Self::Fruit>) -> tantivy::Result<Self::Fruit> {
        let count = parts.iter().map(|it| it.0).sum();
        let mut best: Vec<_> = parts.into_iter().flat_map(|it| it.1).collect();
        best.sort_unstable_by_key(|&it| Reverse(it));
        best.truncate(self.limit);
        Ok((count, best))
    }
}

impl SegmentCollector for Best {
    type Fruit = (u64, Vec<Rank>);

    #[inline]
    fn collect(&mut self, document: DocId, score: Score) {
        let time = || self.times.values.get_val(document).into_timestamp_nanos();
        let place = match self.ranking.order {
            Order::Newest => time(),
            Order::Oldest => -time(),
            Order::Relevance => score.to_bits().into(),
        };
        self.count += 1;
        let is_full = self.kept.len() == self.ranking.limit;
        if is_full && self.kept.peek().is_none_or(|least| place < least.0.0) {
            return;
        }
        let rank = (place, self.addresses.values.get_val(document));
        if self.ranking.after.is_none_or(|after| rank < after) {
            self.kept.push(Reverse(rank));
            is_full.then(|| self.kept.pop());
        }
    }

    fn harvest(self) -> Self::Fruit {
        (self.count, self.kept.into_iter().map(|it| it.0).collect())
    }
}
