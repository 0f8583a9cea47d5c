//! From what someone types to a query of the index. What cannot be done as it is written is refused,
//! and is never done some other way.

use super::fields::{ENVELOPE, Fields};
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use starplane_codec::{Contract, quote};
use std::collections::BTreeSet;
use std::sync::LazyLock;
use tantivy::Index;
use tantivy::query::{Occur, Query, QueryParser};
use tantivy::query_grammar::{Delimiter, UserInputAst, UserInputBound, UserInputLeaf, parse_query};

const BYTES_MAX: usize = 4096;
/// The parser's time doubles with each level.
const DEPTH_MAX: i32 = 8;
const DATE: &str = "date_updated";

/// The name of each field of the contract, at any depth.
static NAMES: LazyLock<BTreeSet<String>> = LazyLock::new(|| {
    fn gather(schema: &Value, names: &mut BTreeSet<String>) {
        names
            .extend(schema["properties"].as_object().into_iter().flat_map(|it| it.keys().cloned()));
        let (members, items) = (
            schema.as_object().into_iter().flat_map(|it| it.values()),
            schema.as_array().into_iter().flatten(),
        );
        members.chain(items).for_each(|it| gather(it, names));
    }
    let mut names = BTreeSet::new();
    gather(&Contract::starintel().json_schema(), &mut names);
    let unsearched = [
        "_id",
        "_rev",
        "version",
        "date_added",
        "provenance",
        "handling",
        "lineage",
        "evidence",
        "extensions",
    ];
    names.retain(|it| !unsearched.contains(&&**it) || ENVELOPE.contains(&&**it));
    names
});

/// A time, or the start of a day in UTC.
pub(super) fn time(text: &str) -> Result<Timestamp, String> {
    let in_utc = || jiff::tz::TimeZone::UTC.to_timestamp(text.parse().ok()?).ok();
    text.parse().ok().or_else(in_utc).ok_or_else(|| {
        format!("{} is not a time; write 2026-03-14, or 2026-03-14T09:30:00Z", quote(text))
    })
}

/// The index's name for a field.
fn path(written: &str) -> Result<String, String> {
    let path = written.strip_prefix("data.").unwrap_or(written);
    match path.split('.').next().unwrap_or_default() {
        "dataset" | "dtype" if path == written => Ok(written.into()),
        DATE => Err(format!("`{DATE}` takes a range; write {DATE}:[2026-03-01 TO 2026-04-01]")),
        "_id" => Err("IDs are not searched; use `starplane get`, or GET /document/ID".into()),
        first if NAMES.contains(first) || path != written && first == "version" => {
            Ok(format!("data.{path}"))
        }
        first => {
            let near = NAMES
                .iter()
                .find(|it| first.len() > 4 && strsim::damerau_levenshtein(it, first) == 1);
            let fix = near.map_or("put a word that has a colon in double quotes".into(), |it| {
                format!("did you mean `{it}`?")
            });
            Err(format!("{} is not a field that is searched; {fix}", quote(written)))
        }
    }
}

pub(super) fn known_dtype(contract: &Contract, name: &str) -> Result<(), String> {
    contract
        .dtype(name)
        .map(drop)
        .ok_or_else(|| format!("{} is not a dtype; `starplane schema` lists them", quote(name)))
}

/// A day is in a range whole, or not at all.
fn mend_bound(bound: &mut UserInputBound, is_upper: bool) -> Result<(), String> {
    let is_inclusive = matches!(bound, UserInputBound::Inclusive(_));
    if let UserInputBound::Inclusive(text) | UserInputBound::Exclusive(text) = bound {
        let is_days_end = !text.contains(':') && is_inclusive == is_upper;
        let rest = SignedDuration::from_secs(if is_days_end { 24 * 60 * 60 - 1 } else { 0 });
        *text = time(text)?.saturating_add(rest).map_err(|error| error.to_string())?.to_string();
    }
    Ok(())
}

fn mend(tree: &mut UserInputAst) -> Result<(), String> {
    let leaf = match tree {
        UserInputAst::Clause(parts) => {
            // By itself, tantivy takes what is only excluded to match nothing.
            if parts.iter().all(|it| it.0 == Some(Occur::MustNot)) {
                parts.push((Some(Occur::Must), UserInputLeaf::All.into()));
            }
            return parts.iter_mut().try_for_each(|it| mend(&mut it.1));
        }
        UserInputAst::Boost(inner, _) => return mend(inner),
        UserInputAst::Leaf(leaf) => &mut **leaf,
    };
    let field = match leaf {
        UserInputLeaf::All => return Ok(()),
        UserInputLeaf::Literal(it)
            if it.delimiter == Delimiter::None && it.phrase.contains(['*', '~']) =>
        {
            return Err(format!("{} has a wildcard; search for whole words", quote(&it.phrase)));
        }
        UserInputLeaf::Literal(it)
            if !it.phrase.contains(char::is_alphanumeric)
                && it.field_name.as_deref() != Some("dataset") =>
        {
            return Err(format!("{} has no letter or digit to search for", quote(&it.phrase)));
        }
        UserInputLeaf::Literal(it) if it.field_name.as_deref() == Some("dtype") => {
            return known_dtype(&Contract::starintel(), &it.phrase);
        }
        UserInputLeaf::Literal(it) => &mut it.field_name,
        UserInputLeaf::Set { field, .. } => field,
        UserInputLeaf::Range { field, lower, upper } if field.as_deref() == Some(DATE) => {
            return mend_bound(lower, false).and_then(|()| mend_bound(upper, true));
        }
        UserInputLeaf::Range { .. } => return Err(format!("only `{DATE}` takes a range")),
        _ => {
            return Err(
                "a field needs a word or a phrase; there are no wildcards or regular expressions"
                    .into(),
            );
        }
    };
    *field = field.as_deref().map(path).transpose()?;
    Ok(())
}

pub(super) fn parse(text: &str, index: &Index, fields: &Fields) -> Result<Box<dyn Query>, String> {
    let depths = text.chars().scan(0, |depth, c| {
        *depth = 0.max(*depth + i32::from(c == '(') - i32::from(c == ')'));
        Some(*depth)
    });
    if text.trim().is_empty() || text.len() > BYTES_MAX || depths.max() > Some(DEPTH_MAX) {
        return Err(
            "a query has from 1 to 4096 bytes, and up to 8 levels of brackets; `*` finds all"
                .into(),
        );
    }
    // An apostrophe in a word opens no quotation.
    let letter = |(at, c): (usize, char)| {
        let is_inside = text[..at].ends_with(char::is_alphanumeric)
            && text[at + c.len_utf8()..].starts_with(char::is_alphanumeric);
        if c == '\'' && is_inside { '’' } else { c }
    };
    let mut tree = parse_query(&String::from_iter(text.char_indices().map(letter))).map_err(|_| {
        format!("{} is not a query; close each quote and bracket, and put a word with punctuation in double quotes", quote(text))
    })?;
    mend(&mut tree)?;
    let mut parser = QueryParser::for_index(index, vec![fields.text]);
    parser.set_conjunction_by_default();
    parser
        .build_query_from_user_input_ast(tree)
        .map_err(|error| format!("the query cannot be run: {error}"))
}
