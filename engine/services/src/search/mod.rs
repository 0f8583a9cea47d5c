//! Full-text search, on tantivy. The graph and entity resolution find their documents by it too.

mod fields;
mod indexer;
mod query;
mod ranking;
mod words;

pub use fields::Fields;
pub(crate) use fields::Mark;
pub use indexer::Indexer;
pub use ranking::Order;

use crate::{failure, read};
use ranking::{Rank, Ranking};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use starplane_pipeline::{Declined, Gateway, Grant, Scope};
use starplane_runtime::Watermark;
use starplane_store::Address;
use std::ops::Bound;
use tantivy::query::{BooleanQuery, ConstScoreQuery, Occur, Query, RangeQuery, TermQuery};
use tantivy::schema::{Field, IndexRecordOption};
use tantivy::{Index, IndexReader, Term};

const LIMIT_MAX: usize = 100;

/// The handle of the search service.
pub struct Search {
    /// All of the log below this can be searched.
    pub indexed: Watermark,
    /// Someone waits for it to reach this.
    pub wanted: Watermark,
    fields: Fields,
    index: Index,
    reader: IndexReader,
}

/// A search. `docs/search.md` says what each part means.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[expect(missing_docs, reason = "each is a parameter of the same name")]
pub struct Quest {
    pub q: String,
    pub dataset: Vec<String>,
    pub dtype: Vec<String>,
    pub since: Option<String>,
    pub until: Option<String>,
    pub sort: Order,
    pub limit: Option<usize>,
    pub bookmark: Option<String>,
}

/// One page of what a search has found, in the form that CouchDB gives.
#[derive(Debug, Serialize)]
pub struct Hits {
    total_rows: u64,
    /// Where the next page starts, if there is one.
    bookmark: Option<String>,
    rows: Vec<Row>,
}

#[derive(Debug, Serialize)]
struct Row {
    id: String,
    order: Rank,
    fields: serde_json::Map<String, serde_json::Value>,
    doc: Box<RawValue>,
}

type Clause = (Occur, Box<dyn Query>);

fn term(term: Term) -> Box<dyn Query> {
    Box::new(TermQuery::new(term, IndexRecordOption::Basic))
}

/// A filter, which adds nothing to a score.
fn any_of(terms: impl Iterator<Item = Term>) -> Clause {
    (
        Occur::Must,
        Box::new(ConstScoreQuery::new(
            Box::new(BooleanQuery::union(terms.map(term).collect())),
            0.0,
        )),
    )
}

fn texts(field: Field, texts: &[String]) -> Clause {
    any_of(texts.iter().map(|it| Term::from_field_text(field, it)))
}

fn addresses(ranks: &[Rank]) -> Vec<Address> {
    ranks.iter().filter_map(|it| Address::new(it.1)).collect()
}

impl Search {
    /// Counts and ranks what meets all `clauses`, within a grant.
    fn rank(
        &self,
        grant: &Grant,
        mut clauses: Vec<Clause>,
        ranking: Ranking,
    ) -> Result<(u64, Vec<Rank>), Declined> {
        clauses.extend((!grant.covers_all()).then(|| texts(self.fields.dataset, &grant.datasets)));
        let restricted =
            || (Occur::MustNot, term(Term::from_field_bool(self.fields.restricted, true)));
        clauses.extend((!grant.has(Scope::Restricted)).then(restricted));
        self.reader.searcher().search(&BooleanQuery::new(clauses), &ranking).map_err(failure)
    }

    /// How many documents have a mark of each group, and the addresses of the first.
    pub(crate) fn marked(
        &self,
        grant: &Grant,
        groups: &[Vec<(Mark, &str)>],
        order: Order,
        limit: usize,
    ) -> Result<(u64, Vec<Address>), Declined> {
        let group = |marks: &Vec<(Mark, &str)>| {
            any_of(marks.iter().map(|it| Term::from_field_u64(self.fields.marks, it.0.of(it.1))))
        };
        let (count, ranks) = self.rank(
            grant,
            groups.iter().map(group).collect(),
            Ranking { order, limit, after: None },
        )?;
        Ok((count, addresses(&ranks)))
    }

    fn clauses(&self, gateway: &Gateway, quest: &Quest) -> Result<Vec<Clause>, String> {
        let Self { fields, index, .. } = self;
        quest.dtype.iter().try_for_each(|it| query::known_dtype(gateway.plan().contract(), it))?;
        let mut clauses = vec![(Occur::Must, query::parse(&quest.q, index, fields)?)];
        let filters = [(fields.dataset, &quest.dataset), (fields.dtype, &quest.dtype)];
        clauses
            .extend(filters.into_iter().filter(|it| !it.1.is_empty()).map(|it| texts(it.0, it.1)));
        let end = |text: &Option<String>| {
            text.as_deref()
                .map(|it| {
                    Ok::<_, String>(Term::from_field_date(
                        fields.updated,
                        fields::date(query::time(it)?),
                    ))
                })
                .transpose()
        };
        if let ends @ ((Some(_), _) | (_, Some(_))) = (end(&quest.since)?, end(&quest.until)?) {
            let range = RangeQuery::new(
                ends.0.map_or(Bound::Unbounded, Bound::Included),
                ends.1.map_or(Bound::Unbounded, Bound::Excluded),
            );
            clauses.push((Occur::Must, Box::new(ConstScoreQuery::new(Box::new(range), 0.0))));
        }
        Ok(clauses)
    }

    /// Says what is wrong with a search, if anything is.
    pub fn check(&self, gateway: &Gateway, quest: &Quest) -> Result<(), Declined> {
        self.clauses(gateway, quest).and(ranking_of(quest)).map(drop).map_err(Declined::Invalid)
    }

    /// Searches. This takes the CPU for as long as the search does.
    pub async fn find(
        &self,
        gateway: &Gateway,
        grant: &Grant,
        quest: &Quest,
    ) -> Result<Hits, Declined> {
        let ranking = ranking_of(quest).map_err(Declined::Invalid)?;
        let clauses = self.clauses(gateway, quest).map_err(Declined::Invalid)?;
        let (total_rows, mut ranks) =
            self.rank(grant, clauses, Ranking { limit: ranking.limit + 1, ..ranking })?;
        let has_more = ranks.drain(ranking.limit.min(ranks.len())..).count() > 0;
        let mut rows = Vec::new();
        for (address, record) in read(gateway, grant, &addresses(&ranks)).await? {
            let order = *ranks.iter().find(|it| it.1 == address.get()).expect("it was asked for");
            let doc = RawValue::from_string(String::from_utf8_lossy(&record.body).into())
                .map_err(failure)?;
            rows.push(Row { id: record.id().into(), order, fields: Default::default(), doc });
        }
        let bookmark = ranks
            .last()
            .filter(|_| has_more)
            .map(|last| format!("{}{:x}.{:x}", quest.sort as u8, last.0, last.1));
        Ok(Hits { total_rows, bookmark, rows })
    }
}

fn ranking_of(quest: &Quest) -> Result<Ranking, String> {
    let limit = Some(quest.limit.unwrap_or(25))
        .filter(|it| (1..=LIMIT_MAX).contains(it))
        .ok_or("`limit` must be from 1 to 100")?;
    let rank = |text: &str| {
        let [place, address] = <[_; 2]>::from(
            text.strip_prefix(char::from(b'0' + quest.sort as u8))?.split_once('.')?,
        )
        .map(|it| u64::from_str_radix(it, 16).ok());
        Some((place? as i64, address?))
    };
    let after = quest
        .bookmark
        .as_deref()
        .map(|it| rank(it).ok_or("`bookmark` is not one that a search gave with this `sort`"))
        .transpose()?;
    Ok(Ranking { order: quest.sort, limit, after })
}
