//! What is wrong with a configuration: where, why, and what to do.

use super::Sources;

/// A fault in a configuration, a manifest or a transform's declaration.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}\n  fix: {fix}", self.headline())]
pub struct ConfigError {
    /// The file.
    pub file: String,
    /// The line, counted from 1, if the fault has one.
    pub line: Option<usize>,
    /// The dotted path of the setting, if the fault is in one.
    pub field: Option<String>,
    /// What is wrong.
    pub problem: String,
    /// What to do about it.
    pub fix: String,
}

impl ConfigError {
    /// Where and why.
    pub fn headline(&self) -> String {
        let line = self.line.map(|line| format!(":{line}")).unwrap_or_default();
        let field = self.field.as_ref().map(|field| format!("`{field}` ")).unwrap_or_default();
        format!("{}{line}: {field}{}", self.file, self.problem)
    }
}

/// The fix for a name that is not among `known`.
pub(crate) fn choose_from<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    const LISTED_MAX: usize = 16;
    let known: Vec<_> = known.into_iter().collect();
    let fold = |name: &str| name.to_lowercase().replace(['_', '-'], "");
    let distances =
        known.iter().map(|other| (strsim::osa_distance(&fold(name), &fold(other)), other));
    match distances.min() {
        None => "remove it, as there is nothing to choose from".into(),
        Some((edits, nearest)) if edits <= name.len().div_ceil(4) || known.len() > LISTED_MAX => {
            format!("did you mean `{nearest}`?")
        }
        Some(_) => format!("choose from `{}`", known.join("`, `")),
    }
}

/// Puts serde's message into the form of a [`ConfigError`].
pub(super) fn explain(sources: &Sources, error: &toml::de::Error) -> ConfigError {
    let (message, span) = (error.message(), error.span().unwrap_or_default());
    let (found, expected) = message.rsplit_once(", expected ").unwrap_or((message, ""));
    let name = found.split('`').nth(1).unwrap_or_default();
    let choice = || choose_from(name, expected.split('`').skip(1).step_by(2));
    if found.starts_with("unknown field") {
        sources.error(span, "is not a setting", choice())
    } else if found.starts_with("unknown variant") {
        sources.error(span, format!("cannot be `{name}`"), choice())
    } else {
        let expected = match expected {
            "a sequence" => "a list in square brackets",
            "usize" => "a whole number",
            "a map" => "a table",
            "" => "it as docs/configuration.md shows",
            other if other.starts_with("struct") => "a table",
            other => other,
        };
        // The value is left out, as it may be a secret.
        let problem =
            if found.starts_with("invalid type") { "has the wrong type" } else { "is not valid" };
        sources.error(span, problem, format!("write {expected}"))
    }
}
