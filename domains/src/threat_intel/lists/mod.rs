//! The format `indicators`: lists, tables and write-ups, as analysts publish and save them.
//!
//! A list has no documents of its own. Each entry is a message to its indicator.

mod blocking;
mod cells;
mod header;
mod prose;
mod table;

use super::indicator::Indicator;
use super::indicators::{self, Assertion, Source};
use super::marking::Marking;
use crate::paper::{at, has_texts};
use cells::Cutter;
use header::Header;
use starplane_codec::quote;
use starplane_pipeline::{Decoded, Format, Listener, StreamDecoder, Tuning};
use std::path::Path;

/// A quote that is not closed within this much was not a quote.
const ROW_BYTES_MAX: usize = 64 << 10;

pub(super) struct Lists;

impl Format for Lists {
    fn recognizes(&self, start: &[u8]) -> bool {
        let is_other = [&b"{"[..], b"[", b"<", b"---", b"#separator"]
            .iter()
            .any(|it| start.trim_ascii_start().starts_with(it));
        !is_other && has_texts(start, &["[.]"])
    }

    fn dataset(&self) -> Option<&'static str> {
        Some(super::DATASET)
    }
}

impl StreamDecoder for Lists {
    fn subdomain(&self) -> &'static str {
        indicators::SUBDOMAIN
    }

    fn listen(&self, tuning: &Tuning) -> Result<Box<dyn Listener>, String> {
        tuning.without_radio("indicators")?;
        Ok(Box::new(Reader { given_name: tuning.sensor.clone(), ..Reader::default() }))
    }
}

/// One thing that a line has.
enum Entry {
    Listed(Indicator),
    PassedOver(&'static str),
    Refused(String),
}

impl Entry {
    fn refused(text: &str) -> Self {
        Self::Refused(format!(
            "{} is not an indicator; mend it, or make it a comment with `#`",
            quote(text)
        ))
    }
}

/// All that a line has.
#[derive(Default)]
struct Row {
    entries: Vec<Entry>,
    note: Option<String>,
    confidence: Option<f64>,
    valid_to: Option<jiff::Timestamp>,
    marking: Marking,
}

#[derive(Default)]
struct Reader {
    given_name: Option<String>,
    cutter: Cutter,
    file: File,
    /// When the last piece came, in seconds since the Unix epoch.
    now: i64,
}

/// What is known of the file that is being read.
#[derive(Default)]
struct File {
    name: String,
    header: Option<Header>,
    marking: Marking,
    /// Whether the last heading says that references, or the names of files, follow.
    is_aside: bool,
    /// Whether it is JSON or HTML, once it has had a line.
    is_no_list: Option<bool>,
    /// The lines of a row whose quote has not been closed, and the number of the first.
    open: Option<(String, u64)>,
}

fn is_markup(line: &str) -> bool {
    line == "[" || ["{", "[{", "[\"", "<"].iter().any(|it| line.starts_with(it))
}

impl Reader {
    fn read(&mut self, line: &str) -> Row {
        let Self { cutter, file, .. } = self;
        if line.trim().is_empty() || file.is_no_list == Some(true) {
            return Row::default();
        } else if *file.is_no_list.get_or_insert_with(|| is_markup(line.trim())) {
            let problem = "the file is JSON or HTML, and was not read; load a list, as text or CSV";
            return Row { entries: vec![Entry::Refused(problem.into())], ..Row::default() };
        } else if let Some(entries) = blocking::read(line.trim()) {
            return Row { entries, ..Row::default() };
        }
        let bare = line.trim().trim_start_matches(['#', ';', '!', '/']);
        // A row of a table may start with an empty cell.
        let is_comment = bare.len() < line.trim().len()
            && !file.header.as_ref().is_some_and(|it| line.starts_with(char::from(it.separator)));
        let text = if is_comment { bare } else { line };
        let separator = file
            .header
            .as_ref()
            .map(|it| it.separator)
            .filter(|&it| !is_comment && text.as_bytes().contains(&it));
        let (separator, cells) = cutter.cut(text, separator);
        let mut row = if is_comment { Row::default() } else { table::read(&cells, file) };
        if !row.entries.iter().any(|it| matches!(it, Entry::Listed(_))) {
            if let Some(header) = Header::of(&cells, separator) {
                (file.header, row) = (Some(header), Row::default());
            } else if row.entries.is_empty() {
                file.marking = Marking::found_in(line).unwrap_or_default().max(file.marking);
                file.is_aside = prose::heads_aside(text).unwrap_or(file.is_aside);
            }
        }
        row
    }

    fn take(&mut self, line: &str, out: &mut Decoded) {
        let Row { entries, note, confidence, valid_to, marking } = self.read(line);
        let marking = marking.max(self.file.marking);
        let source = Source {
            name: self.file.name.clone(),
            note: note.map(indicators::note),
            confidence,
            valid_to,
            marking,
            ..Source::default()
        };
        out.count_records(entries.len() as u64);
        for entry in entries {
            let taken = match entry {
                Entry::Listed(indicator) => {
                    let (key, assertion) = (
                        indicator.id(out.dataset()),
                        Assertion { indicator, source: source.clone() },
                    );
                    out.marked_message(
                        (indicators::SUBDOMAIN, &key),
                        (at(self.now), marking.handling().as_ref()),
                        &assertion,
                        1,
                    )
                }
                Entry::PassedOver(reason) => out.pass_over(reason),
                Entry::Refused(why) => Err(why.into()),
            };
            taken.unwrap_or_else(|why| out.refuse(line.as_bytes(), &why.to_string()));
        }
    }

    /// In a table, a quoted cell may go on over several lines.
    fn gather(&mut self, line: &str, out: &mut Decoded) {
        let is_odd = self.file.header.is_some() && line.matches('"').count() % 2 == 1;
        let starts_cell = |it: &Header| {
            line.starts_with('"')
                || line.as_bytes().windows(2).any(|pair| pair == [it.separator, b'"'])
        };
        match &mut self.file.open {
            None if is_odd && self.file.header.as_ref().is_some_and(starts_cell) => {
                self.file.open = Some((line.into(), out.line))
            }
            None => self.take(line, out),
            Some((row, _)) => {
                row.extend(["\n", line]);
                if is_odd || row.len() > ROW_BYTES_MAX {
                    self.close_row(is_odd, out);
                }
            }
        }
    }

    /// Takes the lines that have been gathered: as one row if it `is_whole`, and otherwise each alone.
    fn close_row(&mut self, is_whole: bool, out: &mut Decoded) {
        let Some((row, first)) = self.file.open.take() else { return };
        let last = out.line;
        for (number, line) in (first..).zip(row.split(|it| it == '\n' && !is_whole)) {
            out.line = number;
            self.take(line, out);
        }
        out.line = last;
    }
}

impl Listener for Reader {
    fn hear(&mut self, bytes: &[u8], arrival: i64, out: &mut Decoded) {
        self.now = arrival / 1000;
        if out.line == 1 {
            self.end(out);
            let stem = || {
                Path::new(out.origin().trim_end_matches(".gz"))
                    .file_stem()
                    .map(|it| it.to_string_lossy().into())
            };
            self.file = File {
                name: self.given_name.clone().or_else(stem).unwrap_or_default(),
                ..File::default()
            };
        }
        for line in bytes.split_inclusive(|&it| it == b'\n') {
            // A spreadsheet may save its notes in another encoding, and an old one ends lines with CR.
            let line = String::from_utf8_lossy(line.trim_ascii_end());
            line.split('\r').for_each(|it| self.gather(it.trim_start_matches('\u{feff}'), out));
            out.line += 1;
        }
    }

    fn flush(&mut self, out: &mut Decoded) {
        self.close_row(false, out);
    }

    fn end(&mut self, out: &mut Decoded) {
        self.close_row(false, out);
    }
}
