//! Scopes as they are exported from HackerOne and Bugcrowd: a list of programs, or one.

use serde::Deserialize;
use starplane_codec::quote;

/// The kinds of asset that are reached over a network, and the kind that may be anything.
const NETWORKED: [&str; 8] =
    ["url", "wildcard", "domain", "api", "cidr", "ip_address", "website", "network"];
const OTHER: &str = "other";

#[derive(Deserialize)]
struct Listed {
    handle: Option<String>,
    name: Option<String>,
    url: Option<String>,
    targets: Targets,
}

#[derive(Deserialize)]
pub(super) struct Targets {
    pub in_scope: Vec<Asset>,
    pub out_of_scope: Vec<Asset>,
}

#[derive(Deserialize)]
pub(super) struct Asset {
    #[serde(alias = "asset_identifier")]
    target: Option<String>,
    uri: Option<String>,
    #[serde(alias = "asset_type")]
    r#type: Option<String>,
    eligible_for_submission: Option<bool>,
}

/// How far an asset's kind can be trusted.
#[derive(PartialEq)]
pub(super) enum Sort {
    Networked,
    /// A name or URL may be someone else's page about the asset.
    Other,
    /// An app, a repository or the like, whose identifier may look like a host.
    Foreign,
}

impl Asset {
    pub fn text(&self) -> &str {
        self.target.as_deref().unwrap_or_default()
    }

    /// All that may say where it is.
    pub fn texts(&self) -> impl Iterator<Item = &str> {
        std::iter::once(self.text())
            .chain(self.uri.as_deref().filter(|it| !it.is_empty() && *it != self.text()))
    }

    pub fn sort(&self) -> Sort {
        match self.r#type.as_deref().unwrap_or(OTHER).to_lowercase().as_str() {
            _ if self.eligible_for_submission == Some(false) => Sort::Foreign,
            OTHER => Sort::Other,
            kind if NETWORKED.contains(&kind) => Sort::Networked,
            _ => Sort::Foreign,
        }
    }
}

/// The scope of the program with this handle, name, or last part of its URL.
pub(super) fn read(text: &str, handle: &str) -> Result<Targets, String> {
    let text = text.trim_start_matches('\u{feff}').trim_start();
    let all = match text.starts_with('[') {
        true => serde_json::from_str(text),
        false => serde_json::from_str(text).map(|one| vec![one]),
    };
    let all: Vec<Listed> =
        all.map_err(|error| format!("is not a scope from HackerOne or Bugcrowd: {error}"))?;
    let is_meant = |it: &Listed| {
        let last = it.url.as_deref().and_then(|url| url.trim_end_matches('/').rsplit('/').next());
        [it.handle.as_deref(), it.name.as_deref(), last]
            .into_iter()
            .flatten()
            .any(|it| it.eq_ignore_ascii_case(handle))
    };
    let mut meant = all.into_iter().filter(is_meant);
    match (meant.next(), meant.next()) {
        (Some(only), None) => Ok(only.targets),
        (found, _) => {
            let count = if found.is_some() { "more than one" } else { "no" };
            Err(format!(
                "has {count} program {}; set `handle` to the last part of the program's URL",
                quote(handle)
            ))
        }
    }
}
