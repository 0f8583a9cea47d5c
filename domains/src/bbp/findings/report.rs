//! A finding as Markdown. Nothing that was entered can be read as markup.

use serde_json::Value;
use std::fmt::{self, Display};

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Text on one line.
fn escaped(text: &str) -> String {
    let mut escaped = String::new();
    for (at, next) in text.trim().char_indices() {
        let starts_list =
            at < 10 && ".)".contains(next) && escaped.bytes().all(|it| it.is_ascii_digit());
        let is_markup =
            "\\`*_[]<>|~&#!".contains(next) || at == 0 && "-+=".contains(next) || starts_list;
        escaped.extend(is_markup.then_some('\\'));
        escaped.push(if next.is_control() { ' ' } else { next });
    }
    escaped
}

fn fenced(f: &mut fmt::Formatter, language: &str, text: &str) -> fmt::Result {
    let fence = "`".repeat(text.split(|it| it != '`').map(str::len).max().unwrap_or(0).max(2) + 1);
    let shown = text
        .replace("\r\n", "\n")
        .replace(|it: char| it.is_control() && !"\n\t".contains(it), "\u{fffd}");
    writeln!(f, "\n{fence}{language}\n{}\n{fence}", shown.trim_end())
}

fn section(
    f: &mut fmt::Formatter,
    heading: &str,
    lines: impl Iterator<Item = String>,
) -> fmt::Result {
    let body = lines.collect::<Vec<_>>().join("\n");
    if body.trim().is_empty() { Ok(()) } else { writeln!(f, "\n## {heading}\n\n{}", body.trim()) }
}

/// `documents` are those that it cites, and `group` the IDs of its group.
pub(super) fn markdown(
    finding: &Value,
    documents: &[(&str, Option<Value>)],
    group: &[String],
) -> impl Display {
    let (data, id) = (&finding["data"], text(&finding["_id"]));
    let (details, list) =
        (&data["attributes"], |value: &Value| value.as_array().cloned().unwrap_or_default());
    fmt::from_fn(move |f| {
        writeln!(f, "# {}\n", escaped(text(&data["claim"])))?;
        let others = group.iter().filter(|it| *it != id).cloned().collect::<Vec<_>>().join(", ");
        let facts = [
            ("Program", text(&data["scope"])),
            ("Asset", text(&details["asset"])),
            ("Parameter", text(&details["parameter"])),
            ("Weakness", text(&details["weakness"])),
            ("Severity", text(&details["severity"])),
            ("State", text(&data["status"])),
            ("Finding", id),
            ("The same as", &others),
        ];
        facts
            .iter()
            .filter(|it| !it.1.is_empty())
            .try_for_each(|(name, it)| writeln!(f, "- **{name}:** {}", escaped(it)))?;
        section(f, "Description", text(&data["description"]).lines().map(escaped))?;
        section(
            f,
            "Steps to reproduce",
            (1..)
                .zip(list(&details["steps"]))
                .map(|(number, it)| format!("{number}. {}", escaped(text(&it)))),
        )?;
        section(f, "Impact", text(&details["impact"]).lines().map(escaped))?;
        let evidence = list(&finding["evidence"]);
        evidence.first().iter().try_for_each(|_| writeln!(f, "\n## Evidence"))?;
        evidence
            .iter()
            .filter_map(|it| it["excerpt"].as_str())
            .try_for_each(|it| fenced(f, "text", it))?;
        for (id, document) in documents {
            match document {
                Some(it) => writeln!(f, "\n{}, of {}:", escaped(id), text(&it["date_updated"]))
                    .and(fenced(f, "json", &format!("{:#}", it["data"])))?,
                None => writeln!(f, "\n{} is no longer stored.", escaped(id))?,
            }
        }
        let change = |it: Value| {
            format!(
                "- {} {} {}",
                text(&it["changed_at"]),
                text(&it["status"]),
                escaped(text(&it["reason"]))
            )
            .trim_end()
            .into()
        };
        section(f, "History", list(&data["status_history"]).into_iter().map(change))
    })
}
