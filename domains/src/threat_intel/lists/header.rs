//! What the names of a table's columns, and of its types, mean.

/// What a column holds.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Value,
    Type,
    /// The two ends of a range of addresses.
    First,
    Last,
    Note,
    Confidence,
    Marking,
    Expiry,
    /// Whether the row is to be acted on.
    Switch,
    Other,
}

/// What a type says of the value beside it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sort {
    Indicator,
    Keyword,
    Other,
}

pub(super) struct Header {
    pub separator: u8,
    pub columns: Vec<(Role, Option<Sort>)>,
}

/// A name in lower case, without what is neither a letter nor a digit.
pub(super) fn bare(cell: &str) -> String {
    let is_short = cell.len() <= 32 && !cell.contains('.');
    cell.chars()
        .filter(|it| is_short && it.is_alphanumeric())
        .map(|it| it.to_ascii_lowercase())
        .collect()
}

pub(super) fn sort_of(cell: &str) -> Option<Sort> {
    const INDICATORS: &str = "domain domainname fqdn host hostname url uri urlpath ip ipv4 ipv6 ipaddress \
        ipport ipsrc ipdst cidr range network email emailaddress md5 sha1 sha256 sha512 hash";
    const OTHERS: &str = "description reference link comment text name path pathname file registry \
        registrykey regkey mutex command commandline useragent cve yara port imphash pehash ssdeep tlsh";
    let name = Some(bare(cell)).filter(|it| !it.is_empty())?;
    let stems = [
        Some(&*name),
        name.strip_prefix("filehash"),
        name.strip_prefix("file"),
        name.strip_suffix("hash"),
    ];
    let forms = || {
        stems
            .into_iter()
            .flatten()
            .flat_map(|it| [Some(it), it.strip_suffix('s'), it.strip_suffix("es")])
            .flatten()
    };
    let sorts =
        [(INDICATORS, Sort::Indicator), ("keyword phrase", Sort::Keyword), (OTHERS, Sort::Other)];
    sorts
        .into_iter()
        .find(|it| forms().any(|form| it.0.split(' ').any(|known| known == form)))
        .map(|it| it.1)
}

fn column(cell: &str) -> (Role, Option<Sort>) {
    let name = bare(cell);
    let has = |parts: &[&str]| parts.iter().any(|it| name.contains(it));
    // `C2 IP` is one of indicators, and `Report URL` is not.
    let last = || {
        cell.rsplit([' ', '_', '-']).next().and_then(sort_of).filter(|_| {
            !has(&[
                "ref", "report", "source", "detail", "abuse", "contact", "article", "blog",
                "victim", "target", "sample", "imp",
            ])
        })
    };
    let sort = sort_of(cell).or_else(last).filter(|&it| it != Sort::Other);
    let role = match &*name {
        "start" | "first" | "startip" | "firstip" => Role::First,
        "end" | "last" | "endip" | "lastip" => Role::Last,
        _ if sort.is_some() => Role::Value,
        "indicator" | "indicators" | "indicatorvalue" | "ioc" | "iocs" | "iocvalue" | "value"
        | "data" | "observable" | "address" => Role::Value,
        "type" | "kind" | "indicatortype" | "ioctype" => Role::Type,
        "note" | "notes" | "comment" | "comments" | "description" | "context" | "malware"
        | "threat" => Role::Note,
        "toids" | "action" | "active" | "enabled" => Role::Switch,
        _ if has(&["confidence"]) => Role::Confidence,
        _ if has(&["tlp", "marking"]) => Role::Marking,
        _ if has(&["expir", "validuntil", "validto"]) => Role::Expiry,
        _ => Role::Other,
    };
    (role, sort)
}

impl Header {
    /// It is one if it names a column of indicators, and is no row with a type and a value.
    pub fn of(cells: &[String], separator: u8) -> Option<Self> {
        let mut columns: Vec<_> = cells.iter().map(|it| column(it)).collect();
        let has = |role| columns.iter().any(|it| it.0 == role);
        let filled = cells.iter().filter(|it| !it.is_empty()).count();
        let is_name = |cell: &String| cell.len() <= 40 && !cell.contains(['.', ':', '/']);
        let is_typed_row = filled == 2
            && columns[0].1.is_some()
            && columns[1].0 == Role::Other
            && cells[1].contains(|it: char| it.is_ascii_digit());
        // A heading alone, such as `Network IPs`, says nothing of columns.
        let is_heading = filled == 1 && cells.iter().any(|it| it.contains(' '));
        let is_of_ranges = has(Role::First) && has(Role::Last);
        let is_header = (has(Role::Value) || is_of_ranges)
            && cells.iter().all(is_name)
            && !is_typed_row
            && !is_heading;
        // In a table of networks, an email address is their owner's.
        for (_, column) in
            cells.iter().zip(&mut columns).filter(|it| is_of_ranges && bare(it.0).contains("email"))
        {
            column.0 = Role::Other;
        }
        is_header.then_some(Self { separator, columns })
    }
}
