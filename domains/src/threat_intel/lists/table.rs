//! The indicators in a row of cells, with a header or without.

use super::header::{Header, Role, Sort, bare, sort_of};
use super::{Entry, File, Row, prose};
use crate::threat_intel::indicator::{Indicator, Kind, ranges_between, refanged};
use crate::threat_intel::marking::Marking;
use jiff::Timestamp;

/// A cell that is said to be of a sort. It may have several indicators, on lines of their own.
fn values(cell: &str, sort: Sort) -> Vec<Entry> {
    let value = |text: &str| {
        // It may repeat its type, as in `SHA1: …`.
        let labelled =
            text.split_once(':').filter(|it| sort_of(it.0).is_some() && !it.1.starts_with("//"));
        let read = Indicator::parse(labelled.map_or(text, |it| it.1)).map(|it| vec![it]);
        let read = read.or_else(|| text.split_once('-').and_then(|it| ranges_between(it.0, it.1)));
        read.map_or_else(
            || vec![Entry::refused(text)],
            |all| all.into_iter().map(Entry::Listed).collect(),
        )
    };
    match sort {
        Sort::Other => vec![Entry::PassedOver("a type that cannot be watched for")],
        Sort::Keyword => {
            vec![Indicator::keyword(cell).map_or_else(|| Entry::refused(cell), Entry::Listed)]
        }
        Sort::Indicator => cell.lines().flat_map(value).collect(),
    }
}

/// A cell of the type that another names. That may have parts, as MISP's `domain|ip` has.
fn typed(cell: &str, name: &str) -> Vec<Entry> {
    let parts = name.split('|').zip(cell.splitn(name.split('|').count(), '|'));
    let entries = parts.filter(|it| it.0 != "port").flat_map(|(name, cell)| match sort_of(name) {
        Some(sort) => values(cell, sort),
        None => Indicator::parse(cell)
            .map_or_else(|| values(cell, Sort::Other), |it| vec![Entry::Listed(it)]),
    });
    entries.collect()
}

/// A cell that is not meant to have an indicator. It counts only if it is defanged, and a plain link
/// there is a reference.
fn beside(cell: &str) -> Option<Entry> {
    match Indicator::parse(cell)? {
        indicator if refanged(cell) != cell => Some(Entry::Listed(indicator)),
        indicator => (indicator.kind != Kind::Url)
            .then_some(Entry::PassedOver("a value in a column that is not named for indicators")),
    }
}

fn confidence(cell: &str) -> Option<f64> {
    let number = match &*bare(cell) {
        "low" => 15.0,
        "medium" => 50.0,
        "high" => 85.0,
        _ => cell
            .trim_end_matches('%')
            .replace(',', ".")
            .parse()
            .ok()
            .filter(|it| (0.0..=100.0).contains(it))?,
    };
    Some(if number <= 1.0 && !cell.ends_with('%') { number } else { number / 100.0 })
}

fn time(cell: &str) -> Option<Timestamp> {
    cell.parse().ok().or_else(|| jiff::tz::TimeZone::UTC.to_timestamp(cell.parse().ok()?).ok())
}

fn under(header: &Header, cells: &[String], file: &File) -> Row {
    let filled = || cells.iter().zip(&header.columns).filter(|it| !it.0.is_empty());
    let of = |role| filled().filter(move |it| it.1.0 == role);
    // Some call the column of types `Indicator`.
    let sort = of(Role::Type)
        .next()
        .or_else(|| of(Role::Value).find(|it| it.1.1.is_none() && sort_of(it.0).is_some()));
    let listed = of(Role::Value).filter(|it| sort.is_none_or(|sort| !std::ptr::eq(sort.0, it.0)));
    let listed = listed.flat_map(|(cell, column)| match sort {
        Some((name, _)) => typed(cell, name),
        None if column.1 == Some(Sort::Keyword) => values(cell, Sort::Keyword),
        None if cells.len() > 1 && cell.contains('.') && !cell.contains(' ') => {
            values(cell, Sort::Indicator)
        }
        None => prose::read(cell, file),
    });
    let ranges = of(Role::First)
        .zip(of(Role::Last))
        .filter_map(|(first, last)| ranges_between(first.0, last.0));
    let mut entries: Vec<_> = listed.chain(ranges.flatten().map(Entry::Listed)).collect();
    entries.extend(of(Role::Other).filter_map(|it| beside(it.0)));
    let is_off = |cell: &String| {
        matches!(&*bare(cell), "0" | "false" | "no" | "allow" | "allowed" | "permit" | "ignore")
    };
    if of(Role::Switch).any(|it| is_off(it.0)) && !entries.is_empty() {
        entries = vec![Entry::PassedOver("a row that is marked as allowed, or not for detection")];
    }
    // A marking that cannot be read may forbid anything.
    let marking =
        |cell: &str| Marking::named(cell).or(Marking::found_in(cell)).unwrap_or(Marking::Limited);
    Row {
        entries,
        note: of(Role::Note).next().map(|it| it.0.clone()),
        confidence: of(Role::Confidence).find_map(|it| confidence(it.0)),
        valid_to: of(Role::Expiry).find_map(|it| time(it.0)),
        marking: of(Role::Marking).map(|it| marking(it.0)).max().unwrap_or_default(),
    }
}

/// A cell beside a type counts, or else the first that has an indicator.
fn alone(cells: &[String], file: &File) -> Vec<Entry> {
    let cells: Vec<_> = cells.iter().filter(|it| !it.is_empty()).collect();
    match cells[..] {
        [name, cell, ..] if sort_of(name).is_some() => return typed(cell, name),
        [cell, name, ..]
            if sort_of(name).is_some_and(|it| it != Sort::Other || !cell.contains('[')) =>
        {
            return typed(cell, name);
        }
        [first, last, ..]
            if let Some(all) = ranges_between(first, last).filter(|it| it.len() == 1) =>
        {
            return all.into_iter().map(Entry::Listed).collect();
        }
        _ => {}
    }
    let mut entries = Vec::new();
    for cell in cells {
        let is_more = !entries.is_empty()
            && !cell.contains(' ')
            && Indicator::parse(cell).is_none_or(|it| it.kind != Kind::Hash);
        entries.extend(if is_more {
            Vec::from_iter(beside(cell))
        } else {
            prose::read(cell, file)
        });
    }
    entries
}

pub(super) fn read(cells: &[String], file: &File) -> Row {
    let fits = |it: &&Header| {
        (cells.len() > 1) == (it.columns.len() > 1)
            || cells.len() == 1 && it.columns[0].0 == Role::Value
    };
    let mut row = match file.header.as_ref().filter(fits) {
        Some(header) => under(header, cells, file),
        None => Row { entries: alone(cells, file), ..Row::default() },
    };
    let marked = cells
        .iter()
        .filter(|it| cells.len() > 1 && !it.contains('/'))
        .filter_map(|it| Marking::found_in(it));
    row.marking = marked.fold(row.marking, Marking::max);
    row
}
