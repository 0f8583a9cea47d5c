//! CISA's catalogue of known exploited vulnerabilities, as JSON or CSV: a `claim` for each.

use super::feed::{EXPLOITED, Item, Standing};
use super::marking::Marking;
use crate::cyber::cves_in;
use crate::paper::{Done, has_texts, pruned};
use jiff::Timestamp;
use serde_json::{Map, Value, json};
use starplane_codec::quote;
use starplane_pipeline::workflow::Rejection;
use starplane_pipeline::{Decoded, Decoder, Format, Framing};

pub(super) struct Kev;

impl Format for Kev {
    fn framing(&self) -> Framing {
        Framing::Whole
    }

    fn recognizes(&self, start: &[u8]) -> bool {
        has_texts(&start.to_ascii_lowercase(), &["cveid", "vendorproject"])
    }

    fn dataset(&self) -> Option<&'static str> {
        Some(super::DATASET)
    }
}

/// Its keys are in lower case.
struct Entry {
    line: u64,
    fields: Map<String, Value>,
}

/// The entries, and when the catalogue was released if it says.
type Catalogue = (Vec<Entry>, Option<Timestamp>);

fn of_json(text: &str) -> Result<Catalogue, Rejection> {
    #[derive(serde::Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct File<'a> {
        date_released: Option<Timestamp>,
        #[serde(borrow)]
        vulnerabilities: Vec<&'a serde_json::value::RawValue>,
    }
    let (file, mut line, mut read): (File, _, _) = (serde_json::from_str(text)?, 1, 0);
    let entry = |raw: &serde_json::value::RawValue| {
        let start =
            text.as_bytes().element_offset(&raw.get().as_bytes()[0]).expect("it is borrowed");
        line += text[std::mem::replace(&mut read, start)..start].matches('\n').count() as u64;
        let fields = serde_json::from_str::<Map<_, _>>(raw.get()).unwrap_or_default().into_iter();
        Entry { line, fields: fields.map(|(name, value)| (name.to_lowercase(), value)).collect() }
    };
    Ok((file.vulnerabilities.into_iter().map(entry).collect(), file.date_released))
}

fn of_table(text: &str) -> Result<Catalogue, Rejection> {
    let is_header = |line: &str| line.to_lowercase().contains("cveid");
    let title: Vec<_> = text.split_inclusive('\n').take_while(|it| !is_header(it)).collect();
    let table = &text[title.iter().map(|it| it.len()).sum()..];
    let header =
        table.lines().next().ok_or("it is not JSON, and no row names the column `cveID`")?;
    let separator = b",;\t".iter().max_by_key(|&&it| header.matches(char::from(it)).count());
    let mut builder = csv::ReaderBuilder::new();
    let mut reader = builder
        .delimiter(*separator.expect("there are three"))
        .flexible(true)
        .from_reader(table.as_bytes());
    let (names, mut entries) = (reader.headers()?.clone(), Vec::new());
    for row in reader.records() {
        let row = row?;
        let fields = names
            .iter()
            .zip(&row)
            .map(|(name, value)| (name.trim().to_lowercase(), value.replace("\r\n", "\n").into()));
        let line = title.len() as u64 + row.position().map_or(0, |it| it.line());
        entries.extend(
            row.iter()
                .any(|it| !it.trim().is_empty())
                .then(|| Entry { line, fields: fields.collect() }),
        );
    }
    Ok((entries, None))
}

impl Entry {
    fn text(&self, name: &str) -> &str {
        self.fields.get(name).and_then(Value::as_str).unwrap_or_default().trim()
    }

    fn day(&self, name: &str) -> Result<Option<Timestamp>, String> {
        let parse = |day: &str| {
            let fix = "a spreadsheet may have rewritten it, so load the file as it was downloaded";
            format!("{day}T00:00:00Z")
                .parse()
                .map_err(|_| format!("{} is not a date like 2026-03-14; {fix}", quote(day)))
        };
        Some(self.text(name)).filter(|it| !it.is_empty()).map(parse).transpose()
    }

    fn offer(&self, time: Timestamp, out: &mut Decoded) -> Done {
        let cve = cves_in(self.text("cveid")).next().ok_or("it has no CVE in `cveID`")?;
        let listed = self
            .fields
            .get("cwes")
            .and_then(Value::as_array)
            .into_iter()
            .flatten()
            .filter_map(Value::as_str);
        let weaknesses: Vec<_> = listed
            .chain(self.text("cwes").split(','))
            .map(str::trim)
            .filter(|it| !it.is_empty())
            .collect();
        let name = Some(self.text("vulnerabilityname")).filter(|it| !it.is_empty()).unwrap_or(&cve);
        let data = json!({
            "claim": name, "claim_type": EXPLOITED, "status": Standing::Active, "canonical_key": cve,
            "description": self.text("shortdescription"), "valid_from": self.day("dateadded")?,
            "attributes": pruned(json!({
                "vendor": self.text("vendorproject"), "product": self.text("product"), "cwes": weaknesses,
                "required_action": self.text("requiredaction"), "due_date": self.day("duedate")?, "notes": self.text("notes"),
                "ransomware": self.text("knownransomwarecampaignuse").eq_ignore_ascii_case("known"),
            })),
        });
        Item { format: "kev", native: &cve, source: "CISA KEV", time, marking: Marking::None }
            .offer("claim", data, None, out)
    }
}

impl Decoder for Kev {
    fn decode(&self, text: &str, out: &mut Decoded) -> Done {
        let (entries, released) =
            if text.trim_start().starts_with('{') { of_json(text)? } else { of_table(text)? };
        // An entry does not say when it was changed, so its version is the catalogue's.
        let time =
            released.or_else(|| entries.iter().filter_map(|it| it.day("dateadded").ok()?).max());
        out.count_records(entries.len().checked_sub(1).ok_or("it lists no vulnerability")? as u64);
        for entry in &entries {
            out.line = entry.line;
            if let Err(why) = entry.offer(time.unwrap_or_default(), out) {
                out.refuse(json!(entry.fields).to_string().as_bytes(), &why.to_string());
            }
        }
        Ok(())
    }
}
