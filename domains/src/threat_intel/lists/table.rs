//! The indicators in a row of cells, with a header or without.

use super::{Entry, File, Row, prose};
use crate::threat_intel::indicator::{Indicator, refanged};
use crate::threat_intel::marking::Marking;

/// What a column holds.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Value,
    Type,
    Note,
    Confidence,
    Marking,
    Other,
}

/// What a type says of the value beside it.
#[derive(Clone, Copy, PartialEq)]
enum Sort {
    Indicator,
    Keyword,
    Other,
}

pub(super) struct Header {
    pub separator: u8,
    columns: Vec<(Role, Option<Sort>)>,
}

/// A name in lower case, without what is neither a letter nor a digit.
fn bare(cell: &str) -> String {
    let is_short = cell.len() <= 24 && !cell.contains('.');
    cell.chars()
        .filter(|it| is_short && it.is_alphanumeric())
        .map(|it| it.to_ascii_lowercase())
        .collect()
}

fn sort_of(cell: &str) -> Option<Sort> {
    let name = bare(cell);
    let name = name.trim_start_matches("filehash").trim_end_matches("hash");
    Some(match name.strip_suffix('s').filter(|it| !it.ends_with('s')).unwrap_or(name) {
        "domain" | "domainname" | "fqdn" | "host" | "hostname" | "url" | "uri" | "urlpath"
        | "ip" | "ipv4" | "ipv6" | "ipaddress" | "ipaddresse" | "ipport" | "ipsrc" | "ipdst"
        | "srcip" | "dstip" | "cidr" | "range" | "network" | "email" | "emailaddress" | "md5"
        | "sha1" | "sha256" | "sha512" | "hashe" => Sort::Indicator,
        "" if bare(cell).ends_with("hash") => Sort::Indicator,
        "keyword" | "phrase" => Sort::Keyword,
        "description" | "reference" | "filename" | "file" | "filepath" | "filepathname"
        | "path" | "registry" | "registrykey" | "regkey" | "mutex" | "command" | "commandline"
        | "useragent" | "cve" | "yara" => Sort::Other,
        _ => return None,
    })
}

impl Header {
    /// It is one if it names a column of indicators, and is no row with a type and a value.
    pub fn of(cells: &[String], separator: u8) -> Option<Self> {
        let column = |cell: &String| {
            let sort = sort_of(cell).filter(|&it| it != Sort::Other);
            let role = match &*bare(cell) {
                _ if sort.is_some() => Role::Value,
                "indicator" | "indicators" | "indicatorvalue" | "ioc" | "iocs" | "iocvalue"
                | "value" | "data" | "observable" | "address" => Role::Value,
                "type" | "kind" | "indicatortype" | "ioctype" => Role::Type,
                "note" | "notes" | "comment" | "comments" | "description" | "context"
                | "malware" | "threat" => Role::Note,
                "confidence" | "confidencelevel" => Role::Confidence,
                "tlp" => Role::Marking,
                _ => Role::Other,
            };
            (role, sort)
        };
        let columns: Vec<_> = cells.iter().map(column).collect();
        let is_name = |cell: &String| cell.len() <= 40 && !cell.contains(['.', ':', '/']);
        let (filled, known) = (
            cells.iter().filter(|it| !it.is_empty()).count(),
            columns.iter().filter(|it| it.0 != Role::Other).count(),
        );
        let is_typed_row = filled == 2
            && known == 1
            && columns[0].1.is_some()
            && cells[1].contains(|it: char| it.is_ascii_digit());
        let is_header = columns.iter().any(|it| it.0 == Role::Value)
            && cells.iter().all(is_name)
            && !is_typed_row;
        is_header.then_some(Self { separator, columns })
    }
}

/// A cell that is said to be an indicator.
fn value(cell: &str, sort: Sort) -> Entry {
    // It may repeat its type, as in `SHA1: …`.
    let unlabelled = cell
        .split_once(':')
        .filter(|it| sort_of(it.0).is_some() && !it.1.starts_with("//"))
        .map_or(cell, |it| it.1);
    let read = match sort {
        Sort::Other => return Entry::PassedOver("a type that cannot be watched for"),
        Sort::Keyword => Indicator::keyword(cell),
        Sort::Indicator => Indicator::parse(unlabelled),
    };
    read.map_or_else(|| Entry::refused(cell), Entry::Listed)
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
    Some(if number < 1.0 || cell.starts_with("1.") { number } else { number / 100.0 })
}

fn under(header: &Header, cells: &[String], file: &File) -> Row {
    let filled = || cells.iter().zip(&header.columns).filter(|it| !it.0.is_empty());
    let of = |role| filled().filter(move |it| it.1.0 == role);
    // Some call the column of types `Indicator`.
    let typed = of(Role::Type)
        .next()
        .or_else(|| of(Role::Value).find(|it| it.1.1.is_none() && sort_of(it.0).is_some()));
    let values =
        of(Role::Value).filter(|it| typed.is_none_or(|typed| !std::ptr::eq(typed.0, it.0)));
    let entries = values.flat_map(|(cell, column)| match typed.map(|it| sort_of(it.0)) {
        Some(Some(sort)) => vec![value(cell, sort)],
        Some(None) => {
            vec![Indicator::parse(cell).map_or_else(|| value(cell, Sort::Other), Entry::Listed)]
        }
        None if column.1 == Some(Sort::Keyword) => vec![value(cell, Sort::Keyword)],
        None if header.columns.len() > 1
            && cells.len() > 1
            && cell.contains('.')
            && !cell.contains(' ') =>
        {
            vec![value(cell, Sort::Indicator)]
        }
        None => prose::read(cell, file),
    });
    Row {
        entries: entries.collect(),
        note: of(Role::Note).next().map(|it| it.0.clone()),
        confidence: of(Role::Confidence).find_map(|it| confidence(it.0)),
        // A marking that cannot be read may forbid anything.
        marking: of(Role::Marking)
            .map(|it| Marking::named(it.0).unwrap_or(Marking::Limited))
            .max()
            .unwrap_or_default(),
    }
}

/// The first cell that has an indicator counts. Of those after it, a plain link is a reference.
fn alone(cells: &[String], file: &File) -> Vec<Entry> {
    let cells: Vec<_> = cells.iter().filter(|it| !it.is_empty()).collect();
    match (cells.iter().take(2).position(|it| sort_of(it).is_some()), &cells[..]) {
        (Some(0), [sort, cell, ..]) => return vec![value(cell, sort_of(sort).expect("it is one"))],
        (Some(1), [cell, sort, ..])
            if sort_of(sort) != Some(Sort::Other) || !cell.contains('[') =>
        {
            return vec![value(cell, sort_of(sort).expect("it is one"))];
        }
        _ => {}
    }
    let mut entries = Vec::new();
    for cell in cells {
        let is_reference = !entries.is_empty() && cell.contains("://") && refanged(cell) == **cell;
        let more = if is_reference { Vec::new() } else { prose::read(cell, file) };
        let is_first = entries.is_empty();
        entries.extend(more.into_iter().filter(|it| is_first || matches!(it, Entry::Listed(_))));
    }
    entries
}

pub(super) fn read(cells: &[String], file: &File) -> Row {
    match file.header.as_ref().filter(|it| cells.len() > 1 || it.columns[0].0 == Role::Value) {
        Some(header) if header.columns.len() > 1 || cells.len() == 1 => under(header, cells, file),
        _ => {
            let marking =
                cells.iter().filter_map(|it| Marking::found_in(it)).max().unwrap_or_default();
            Row { entries: alone(cells, file), marking, ..Row::default() }
        }
    }
}
