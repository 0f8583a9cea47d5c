//! A finding as it is entered, and its normal form.

use crate::bbp::{Target, canonical, normal};
use serde::{Deserialize, Serialize};
use serde_json::json;
use starplane_codec::quote;

/// Each state of a submission, and those that may follow it. A finding starts in the first.
pub const STATES: [(&str, &[&str]); 9] = [
    ("draft", &["submitted", "withdrawn"]),
    (
        "submitted",
        &[
            "needs-info",
            "triaged",
            "resolved",
            "duplicate",
            "informative",
            "not-applicable",
            "withdrawn",
        ],
    ),
    ("needs-info", &["submitted", "triaged", "not-applicable", "withdrawn"]),
    ("triaged", &["needs-info", "resolved", "duplicate", "informative", "not-applicable"]),
    ("resolved", &["submitted"]),
    ("duplicate", &["submitted"]),
    ("informative", &["submitted"]),
    ("not-applicable", &["submitted"]),
    ("withdrawn", &["draft"]),
];

/// Each severity, and Bugcrowd's name for it.
const SEVERITIES: [(&str, &str); 5] =
    [("critical", "p1"), ("high", "p2"), ("medium", "p3"), ("low", "p4"), ("none", "p5")];
/// The weaknesses that are better known by a short name.
const SHORT_NAMES: [(&str, u32); 9] = [
    ("xss", 79),
    ("sqli", 89),
    ("csrf", 352),
    ("ssrf", 918),
    ("idor", 639),
    ("xxe", 611),
    ("ssti", 1336),
    ("open redirect", 601),
    ("path traversal", 22),
];

/// A finding, as a tester enters it. `docs/bbp.md` says what each field means.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[expect(missing_docs, reason = "each is a field of the same name")]
pub struct FindingEntry {
    pub title: String,
    pub asset: String,
    pub weakness: String,
    pub severity: String,
    pub parameter: String,
    pub description: String,
    pub steps: Vec<String>,
    pub impact: String,
    pub evidence: Vec<String>,
    pub documents: Vec<String>,
}

impl FindingEntry {
    pub(super) fn normalized(self) -> Result<Self, String> {
        let needed = [
            ("title", &self.title),
            ("asset", &self.asset),
            ("weakness", &self.weakness),
            ("severity", &self.severity),
        ];
        if let Some((name, _)) = needed.iter().find(|it| it.1.trim().is_empty()) {
            return Err(format!("a finding needs `{name}`"));
        }
        let [weakness, severity] =
            [&self.weakness, &self.severity].map(|it| normal::words(it).to_lowercase());
        let known = SEVERITIES.iter().find(|it| [it.0, it.1].contains(&&*severity));
        let unknown = || {
            format!(
                "{} is not a severity; choose from critical, high, medium, low and none",
                quote(&severity)
            )
        };
        let number =
            weakness.trim_start_matches("cwe").trim_start_matches(['-', ' ', ':']).parse().ok();
        let number = number.or(SHORT_NAMES.iter().find(|it| it.0 == weakness).map(|it| it.1));
        Ok(Self {
            title: normal::words(&self.title),
            asset: Target::parse(&self.asset)
                .map_or_else(|_| self.asset.trim().into(), |it| it.to_string()),
            weakness: number.map_or(weakness, |it: u32| format!("CWE-{it}")),
            severity: known.ok_or_else(unknown)?.0.into(),
            parameter: self.parameter.trim().into(),
            ..self
        })
    }

    /// Where it is, without what differs between two sightings of one flaw: a URL's scheme and query,
    /// and the numbers in its path.
    fn place(&self) -> String {
        let Ok(Target { url: Some(url), place, .. }) = Target::parse(&self.asset) else {
            return self.asset.to_lowercase();
        };
        let is_number = |it: &str| {
            it.contains(|it: char| it.is_ascii_digit())
                && it.chars().all(|it| it.is_ascii_hexdigit() || it == '-')
        };
        let steps = url
            .path()
            .split('/')
            .filter(|it| !it.is_empty())
            .flat_map(|it| ["/", if is_number(it) { "0" } else { it }]);
        format!(
            "{place}{}{}",
            url.port().map(|it| format!(":{it}")).unwrap_or_default(),
            steps.collect::<String>()
        )
    }

    /// Its own number, and its group's.
    pub(super) fn numbers(&self, program: &str) -> [u64; 2] {
        [json!([program, self]), json!([program, self.place(), self.weakness, self.parameter])].map(
            |it| {
                u64::from_str_radix(&canonical::hash(&[&canonical::text(it)])[..16], 16)
                    .expect("it is hex")
            },
        )
    }
}
