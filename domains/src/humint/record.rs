//! The format `report`: one file, with front matter, for each of HUMINT's records.

use super::front_matter::Fields;
use super::{handling, id_of};
use crate::paper::{Done, Paper, folded, pruned};
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use starplane_codec::quote;
use starplane_pipeline::{Decoded, Decoder, Format, Framing};

pub(super) const TOOL: &str = "starplane.report.v1";
/// Each type of record, and its dtype.
const TYPES: [(&str, &str); 6] = [
    ("report", "document"),
    ("debrief", "document"),
    ("contact", "meeting"),
    ("source", "source"),
    ("task", "task"),
    ("plan", "task"),
];
/// A field that is one slip away from one of these is taken for a mistake.
const GUARDED: [&str; 8] =
    ["source", "grade", "reliability", "credibility", "revision", "people", "places", "title"];
const TRUE_NAMES: [&str; 4] = ["name", "true_name", "real_name", "source_name"];
const NAMES_MAX: usize = 500;

pub(super) struct Reports;

impl Format for Reports {
    fn framing(&self) -> Framing {
        Framing::Whole
    }

    fn recognizes(&self, start: &[u8]) -> bool {
        let start = String::from_utf8_lossy(start).to_lowercase();
        let is_field = |line: &str| {
            ["case:", "code_name:", "code name:"].iter().any(|it| line.starts_with(it))
        };
        start.lines().take(40).any(is_field)
    }

    fn dataset(&self) -> Option<&'static str> {
        Some(super::DATASET)
    }
}

/// The `attributes` of a record's `data`.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Particulars {
    pub r#type: String,
    pub id: Option<String>,
    pub case: Option<String>,
    /// A code name.
    pub source: Option<String>,
    /// Only a source's own record has this.
    pub true_name: Option<String>,
    /// The Admiralty letter for the source, and the digit for the information.
    pub reliability: Option<char>,
    pub credibility: Option<char>,
    pub author: Option<String>,
    pub task: Option<String>,
    pub plan: Option<String>,
    pub people: Vec<String>,
    pub organizations: Vec<String>,
    pub places: Vec<String>,
    /// Those that the text has in `[[ ]]`.
    pub names: Vec<String>,
    pub requirements: Vec<String>,
    pub other: Option<Value>,
}

fn time(fields: &mut Fields, names: &[&str]) -> Result<Option<Timestamp>, String> {
    let parse = |text: String| {
        let in_utc = || TimeZone::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok();
        let time = text.parse().ok().or_else(in_utc).filter(|it| *it >= Timestamp::UNIX_EPOCH);
        time.ok_or_else(|| {
            format!("its `{}` is not a date; write 2026-03-14, or 2026-03-14 09:30+01:00", names[0])
        })
    };
    fields.one(names)?.map(parse).transpose()
}

/// The two halves of `grade`, or those that are given apart.
fn grade(fields: &mut Fields) -> Result<(Option<char>, Option<char>), String> {
    let parts = [
        fields.one(&["grade", "grading"])?,
        fields.one(&["reliability"])?,
        fields.one(&["credibility"])?,
    ];
    let text =
        parts.into_iter().flatten().collect::<String>().to_uppercase().replace([' ', '-', '/'], "");
    match text.chars().collect::<Vec<_>>()[..] {
        [] => Ok((None, None)),
        [letter @ 'A'..='F'] => Ok((Some(letter), None)),
        [digit @ '1'..='6'] => Ok((None, Some(digit))),
        [letter @ 'A'..='F', digit @ '1'..='6'] => Ok((Some(letter), Some(digit))),
        _ => Err("its grade is not of the Admiralty code; write a letter from A to F and a digit from 1 to 6, such as B2".into()),
    }
}

/// The names in `[[Name]]` and `[[Name|as it is shown]]`.
fn marked_names(body: &str) -> impl Iterator<Item = &str> {
    let inside = body.split("[[").skip(1).filter_map(|it| it.split_once("]]")?.0.split('|').next());
    inside.map(str::trim).filter(|it| (1..=200).contains(&it.len()) && !it.contains('\n'))
}

impl Particulars {
    /// Takes all the fields that are left.
    fn take(sort: &str, mut fields: Fields, body: &str) -> Result<Self, String> {
        if fields.is_run_together("people") {
            return Err("`people` has a comma, and could be one name or several; write `[One, Two]`, or end each with `;`".into());
        }
        let (reliability, credibility) = grade(&mut fields)?;
        let mut own = Self {
            r#type: sort.into(),
            case: fields.one(&["case"])?,
            source: fields.one(&["source", "code_name", "codename"])?,
            true_name: fields.one(&TRUE_NAMES)?,
            author: fields.one(&["author", "handler", "assignee"])?,
            task: fields.one(&["task"])?,
            plan: fields.one(&["plan"])?,
            people: fields.many(&["people", "person", "persons"]),
            organizations: fields.many(&[
                "organizations",
                "organisations",
                "organization",
                "organisation",
                "orgs",
            ]),
            places: fields.many(&["places", "place", "locations", "location"]),
            requirements: fields.many(&["requirements", "requirement"]),
            reliability,
            credibility,
            ..Self::default()
        };
        let mut known: std::collections::HashSet<_> =
            [&own.people, &own.organizations, &own.places]
                .into_iter()
                .flatten()
                .chain(&own.source)
                .map(|it| folded(it))
                .collect();
        own.names =
            marked_names(body).filter(|it| known.insert(folded(it))).map(String::from).collect();
        for name in fields.values.keys() {
            if let Some(meant) =
                GUARDED.iter().find(|it| strsim::damerau_levenshtein(it, name) == 1)
            {
                return Err(format!("{} is not a field; did you mean `{meant}`?", quote(name)));
            }
        }
        own.other = (!fields.values.is_empty()).then(|| json!(fields.values));
        match sort {
            _ if known.len() > NAMES_MAX => Err("it names more than 500 things; split it".into()),
            "source" | "contact" if own.source.is_none() => {
                Err("it lacks its source's code name; add `code_name`".into())
            }
            "source" => Ok(own),
            _ if own.true_name.is_some() => {
                Err("only a source's own record may have a name; put a code name in `source`"
                    .into())
            }
            _ if own.case.is_none() => Err("it lacks `case`; add the name of one".into()),
            _ => Ok(own),
        }
    }
}

/// The ID of a case's record that has this `id`. Tasks and plans are referred to by it.
pub(super) fn record_id(sort: &str, dataset: &str, case: &str, name: &str) -> String {
    id_of(sort, dataset, &json!([folded(case), folded(name)]).to_string())
}

/// The ID, dtype, version, time and `data` of a file.
fn read(
    text: &str,
    dataset: &str,
) -> Result<(String, &'static str, u64, Timestamp, Value), String> {
    let (mut fields, body) = Fields::split(text)?;
    let content = json!([fields.values, body]).to_string();
    let sort = fields.one(&["type", "kind"])?.map_or("report".into(), |it| folded(&it));
    let (sort, dtype) = *TYPES
        .iter()
        .find(|it| it.0 == sort)
        .ok_or("its `type` is none of report, debrief, contact, source, task and plan")?;
    let (name, given, status) =
        (fields.one(&["id"])?, fields.one(&["title", "subject"])?, fields.one(&["status"])?);
    let (date, due) = (time(&mut fields, &["date"])?, time(&mut fields, &["due"])?);
    let revision = fields
        .one(&["revision"])?
        .map_or(Ok(1), |it| it.parse::<std::num::NonZeroU16>().map(u16::from));
    let revision = revision.map_err(|_| "its `revision` is not a whole number from 1 to 65535")?;
    let own = Particulars { id: name.clone(), ..Particulars::take(sort, fields, body)? };
    let opening = body.lines().next().map(|it| it.trim_start_matches(['#', ' ']));
    let title = given.as_deref().or(opening).map_or(sort, |it| &it[..it.floor_char_boundary(200)]);
    let (case, code_name) =
        (own.case.as_deref().unwrap_or_default(), own.source.as_deref().unwrap_or_default());
    let (id, mut data) = match dtype {
        "source" => (
            id_of(sort, dataset, code_name),
            json!({ "name": code_name, "kind": "human", "notes": body }),
        ),
        "task" => {
            let data = json!({ "task_type": sort, "instructions": body, "started_at": date, "due_at": due });
            (record_id(sort, dataset, case, name.as_deref().unwrap_or(title)), data)
        }
        _ if date.is_none() => return Err("it lacks `date`; add one, such as 2026-03-14".into()),
        _ if name.is_none() && revision > 1 => {
            return Err("a revision needs the `id` of what it revises; add that".into());
        }
        "meeting" => (
            record_id(sort, dataset, case, &name.unwrap_or(content)),
            json!({ "meeting_type": sort, "start_at": date, "description": body }),
        ),
        _ => (
            record_id(sort, dataset, case, &name.unwrap_or(content)),
            json!({ "document_kind": sort, "published_at": date, "body": body }),
        ),
    };
    // A source is listed by its code name, whatever its file is headed with.
    data["display_label"] = if sort == "source" { code_name } else { title }.into();
    data["canonical_key"] = json!(own.case.as_ref().map(|it| id_of("case", dataset, it)));
    (data["status"], data["attributes"]) = (json!(status), pruned(json!(own)));
    Ok((id, dtype, revision.into(), date.unwrap_or_default(), pruned(data)))
}

impl Decoder for Reports {
    fn decode(&self, text: &str, out: &mut Decoded) -> Done {
        let lines = text.replace("\r\n", "\n").replace('\r', "\n");
        match read(&lines, out.dataset()) {
            Ok((id, dtype, version, time, data)) => Paper {
                id: &id,
                dtype,
                version,
                time,
                tool: TOOL,
                handling: Some(&handling()),
                ..Paper::default()
            }
            .offer(&data, out)?,
            Err(why) => out.refuse(text.as_bytes(), &why),
        }
        Ok(())
    }
}
