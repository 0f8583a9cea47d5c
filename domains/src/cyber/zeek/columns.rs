//! From a line of Zeek's tab-separated values to the JSON that Zeek would have written.

use super::{FIELDS, Field};
use crate::paper::Text;
use starplane_codec::json::push_quoted;
use starplane_pipeline::workflow::Rejection;

#[derive(Clone, Copy)]
enum Type {
    Boolean,
    Number,
    Text,
}

struct Column {
    /// A comma, its key and a colon.
    start: Vec<u8>,
    field: Field,
    of: Type,
    is_list: bool,
}

/// What a log's heading says.
pub(super) struct Columns {
    pub path: String,
    separator: u8,
    set_separator: String,
    empty: String,
    unset: String,
    all: Vec<Column>,
}

/// Zeek writes `\xNN` for a byte that it cannot print. Those that make no text are left so.
fn unescaped(text: &str) -> Text<'_> {
    let (mut bytes, mut rest) = (Vec::new(), text);
    while let Some((before, after)) = rest.split_once('\\') {
        let code = after.strip_prefix('x').and_then(|it| u8::from_str_radix(it.get(..2)?, 16).ok());
        bytes.extend(before.bytes().chain([code.unwrap_or(b'\\')]));
        rest = if code.is_some() { &after[3..] } else { after.strip_prefix('\\').unwrap_or(after) };
    }
    bytes.extend(rest.bytes());
    String::from_utf8(bytes).map_or(text.into(), Text::Owned)
}

/// Whether JSON would take a number as it is written.
fn is_plain_number(text: &str) -> bool {
    let unsigned = text.strip_prefix('-').unwrap_or(text).as_bytes();
    let whole = unsigned.iter().take_while(|it| it.is_ascii_digit()).count();
    (whole == 1 || whole > 1 && unsigned[0] != b'0')
        && match &unsigned[whole..] {
            [b'.', fraction @ ..] => {
                !fraction.is_empty() && fraction.iter().all(u8::is_ascii_digit)
            }
            rest => rest.is_empty(),
        }
}

impl Type {
    #[inline(always)]
    fn write(self, value: &str, has_escapes: bool, json: &mut Vec<u8>) {
        match (self, value) {
            (Self::Boolean, "T") => json.extend_from_slice(b"true"),
            (Self::Boolean, "F") => json.extend_from_slice(b"false"),
            (Self::Number, _) if is_plain_number(value) => json.extend_from_slice(value.as_bytes()),
            _ if has_escapes => push_quoted(json, &unescaped(value)),
            _ => push_quoted(json, value),
        }
    }
}

impl Columns {
    pub fn of(heading: &str) -> Self {
        let setting = |name| heading.lines().find_map(|it| it.strip_prefix(name)?.get(1..));
        let separator = setting("#separator").and_then(|it| unescaped(it).chars().next());
        let separator = separator.filter(char::is_ascii).unwrap_or('\t');
        let list = |name| setting(name).into_iter().flat_map(|it| it.split(separator));
        let column = |(name, sort): (&str, &str)| {
            let mut start = vec![b','];
            push_quoted(&mut start, name);
            start.push(b':');
            let of = match sort.trim_end_matches(']').rsplit('[').next().unwrap_or(sort) {
                "bool" => Type::Boolean,
                "count" | "int" | "port" | "double" | "interval" | "time" => Type::Number,
                _ => Type::Text,
            };
            Column { start, field: Field::named(name), of, is_list: sort.ends_with(']') }
        };
        let [path, set_separator, empty, unset] = [
            ("#path", ""),
            ("#set_separator", ","),
            ("#empty_field", "(empty)"),
            ("#unset_field", "-"),
        ]
        .map(|(name, usual)| setting(name).unwrap_or(usual).to_owned());
        let all = list("#fields").zip(list("#types")).map(column).collect();
        Self { path, separator: separator as u8, set_separator, empty, unset, all }
    }

    /// A line as an object, and where in that each field's value starts and ends.
    pub fn convert(&self, line: &str) -> Result<(String, [[u32; 2]; FIELDS]), Rejection> {
        if self.all.is_empty() {
            return Err("no `#fields` and `#types` stand before it; keep the log's heading".into());
        }
        let (mut json, mut places) = (Vec::with_capacity(2 * line.len() + 512), [[0; 2]; FIELDS]);
        let has_escapes = memchr::memchr(b'\\', line.as_bytes()).is_some();
        let ends = memchr::memchr_iter(self.separator, line.as_bytes()).chain([line.len()]);
        let (mut start, mut count) = (0, 0);
        for end in ends {
            let (value, column) = (&line[start..end], self.all.get(count));
            (start, count) = (end + 1, count + 1);
            let Some(column) = column.filter(|_| value != self.unset) else { continue };
            json.extend_from_slice(&column.start);
            let first = json.len() as u32;
            self.write(
                column,
                if value == self.empty { "" } else { value },
                has_escapes,
                &mut json,
            );
            places[column.field as usize] = [first, json.len() as u32];
        }
        if count != self.all.len() || json.is_empty() {
            return Err(
                format!("it has {count} fields, and `#fields` names {}", self.all.len()).into()
            );
        }
        json[0] = b'{';
        json.push(b'}');
        Ok((String::from_utf8(json)?, places))
    }

    #[inline(always)]
    fn write(&self, column: &Column, value: &str, has_escapes: bool, json: &mut Vec<u8>) {
        if !column.is_list {
            return column.of.write(value, has_escapes, json);
        }
        json.push(b'[');
        for item in value.split(&*self.set_separator).filter(|_| !value.is_empty()) {
            column.of.write(item, has_escapes, json);
            json.push(b',');
        }
        json.pop_if(|it| *it == b',');
        json.push(b']');
    }
}
