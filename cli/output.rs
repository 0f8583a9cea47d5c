//! Writing for people and for programs. Users' text stays text in both.

use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use std::fmt::{self, Display, Write as _};
use std::io::{self, BufWriter, StdoutLock, Write};

/// Standard output, buffered.
pub fn stdout() -> BufWriter<StdoutLock<'static>> {
    BufWriter::with_capacity(256 << 10, io::stdout().lock())
}

pub fn json_line(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut *out, value)?;
    out.write_all(b"\n")
}

/// Tells the user something on standard error.
pub fn complain(label: &str, message: impl Display) {
    // There is nowhere left to report a failure of this.
    let _ = writeln!(io::stderr(), "{label}: {}", Printable(&message.to_string()));
}

pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// A bar on standard error, if that is a terminal. Without a total it shows only the bytes done.
pub fn progress_bar(total_bytes: Option<u64>) -> ProgressBar {
    let template = match total_bytes {
        Some(_) => "{wide_bar} {bytes} of {total_bytes}, {bytes_per_sec}, {eta} left {msg}",
        None => "{spinner} {bytes}, {bytes_per_sec} {msg}",
    };
    let style = ProgressStyle::with_template(template).expect("the template is well formed");
    total_bytes.map_or_else(ProgressBar::no_length, ProgressBar::new).with_style(style)
}

/// Text with nothing in it that a terminal would obey.
pub struct Printable<'a>(pub &'a str);

impl Display for Printable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| match c {
            '"' | '\'' | '\\' => f.write_char(c),
            c if c.is_alphanumeric() => f.write_char(c),
            c => c.escape_debug().fmt(f),
        })
    }
}

/// `1 record`, `1,234 records`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", indicatif::HumanCount(count), if count == 1 { "" } else { "s" })
}

/// Rows under their headings, in columns. A row may stop short.
pub fn table(out: &mut impl Write, headings: &[&str], rows: &[Vec<String>]) -> io::Result<()> {
    let printable =
        |row: &Vec<String>| row.iter().map(|cell| Printable(cell).to_string()).collect();
    let headings = headings.iter().map(ToString::to_string).collect();
    let rows: Vec<Vec<_>> = std::iter::once(headings).chain(rows.iter().map(printable)).collect();
    let width = |column| {
        rows.iter().filter_map(|row| row.get(column)).map(|it: &String| it.chars().count()).max()
    };
    for row in &rows {
        let cells = row
            .iter()
            .enumerate()
            .map(|(column, cell)| format!("{cell:0$}  ", width(column).unwrap_or(0)));
        writeln!(out, "{}", cells.collect::<String>().trim_end())?;
    }
    Ok(())
}
