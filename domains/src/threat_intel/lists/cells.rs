//! Cutting a line into cells, whatever separates them.

use std::io::Cursor;

const SEPARATORS: [u8; 4] = *b"\t;,|";

/// A reader of CSV for each separator, since one costs far more to make than a line does to read.
#[derive(Default)]
pub(super) struct Cutter([Option<csv::Reader<Cursor<Vec<u8>>>>; 4]);

/// The separator that a line has most of outside quotes, unless it is a URL with those in its query.
fn separator_of(line: &str) -> Option<u8> {
    let outside = || line.split('"').step_by(2);
    let count = |separator: u8| {
        outside().map(|it| it.matches(char::from(separator)).count()).sum::<usize>()
    };
    let first = line.find(SEPARATORS.map(char::from))?;
    let is_url = line[..first].contains('?')
        && !line.contains(char::is_whitespace)
        && !line.ends_with(SEPARATORS.map(char::from));
    SEPARATORS.into_iter().rev().max_by_key(|&it| count(it)).filter(|&it| count(it) > 0 && !is_url)
}

impl Cutter {
    /// A line's cells, trimmed, and its separator. That is worked out if it is not `known`.
    pub fn cut(&mut self, line: &str, known: Option<u8>) -> (u8, Vec<String>) {
        let Some(separator) = known.or_else(|| separator_of(line)) else {
            return (b',', vec![line.trim().trim_matches('"').trim().into()]);
        };
        let at = SEPARATORS.iter().position(|&it| it == separator).expect("it is one of them");
        let reader = self.0[at].get_or_insert_with(|| {
            csv::ReaderBuilder::new()
                .has_headers(false)
                .flexible(true)
                .delimiter(separator)
                .from_reader(Cursor::default())
        });
        *reader.get_mut() = Cursor::new(line.into());
        let mut record = csv::StringRecord::new();
        let read = reader
            .seek_raw(std::io::SeekFrom::Start(0), csv::Position::new())
            .and_then(|()| reader.read_record(&mut record));
        read.expect("it is text, and in memory");
        (separator, record.iter().map(|it| it.trim().trim_matches('"').into()).collect())
    }
}
