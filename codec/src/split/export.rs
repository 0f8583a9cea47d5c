//! Cutting a platform's export: one huge JSON object, whose records lie in arrays deep within it.
//!
//! Only the way down to those arrays is followed, and one value at a time is held. An object with no
//! such array is itself a record, and so is each item of an array at the top.

use super::{Form, Part, Supply, count_lines};
use crate::{Category, Excerpt, Refusal, Span};
use std::sync::Arc;

/// What stands before the records in their object is repeated with each, so it must be small.
const CONTEXT_BYTES_MAX: usize = 64 << 10;

/// Where the records of an export are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    /// The keys of the objects, and arrays of objects, on the way to them.
    pub through: &'static [&'static str],
    /// The key of their arrays.
    pub records: &'static str,
}

enum Level {
    Object(Object),
    /// Of objects on the way.
    Array,
    /// Of records, with what stood before them.
    Records(Arc<str>),
}

#[derive(Default)]
struct Object {
    line: u64,
    /// The members that were not on the way, each after a comma.
    members: Vec<u8>,
    /// The key whose value comes next.
    key: Option<Vec<u8>>,
    /// Whether any was on the way, and whether any was too long to keep.
    is_holder: bool,
    is_cut: bool,
}

/// How far the search for the end of one value has come.
#[derive(Default)]
struct Scan {
    /// How much of it has been seen, and how much of that let go.
    seen: usize,
    dropped: usize,
    depth: usize,
    in_string: bool,
    is_escaped: bool,
}

enum End {
    At(usize),
    NotYet,
    /// A line ends here, inside a string.
    Broken(usize),
}

impl Scan {
    /// `bytes` start with what has not been let go of the value.
    fn end(&mut self, bytes: &[u8]) -> End {
        let mut at = self.seen - self.dropped;
        while let Some(&byte) = bytes.get(at) {
            at += 1;
            match (self.in_string, byte) {
                (true, b'\n') => return End::Broken(at - 1),
                (true, _) if std::mem::take(&mut self.is_escaped) => {}
                (true, b'\\') => self.is_escaped = true,
                (_, b'"') => self.in_string = !self.in_string,
                (true, _) => {
                    at += memchr::memchr3(b'"', b'\\', b'\n', &bytes[at..])
                        .unwrap_or(bytes.len() - at)
                }
                (false, b'{' | b'[') => self.depth += 1,
                (false, b'}' | b']' | b',' | b' ' | b'\t' | b'\r' | b'\n') if self.depth == 0 => {
                    return End::At(at - 1);
                }
                (false, b'}' | b']') => self.depth -= 1,
                (false, _) => continue,
            }
            if self.depth == 0 && !self.in_string {
                return End::At(at);
            }
        }
        self.seen = self.dropped + at;
        End::NotYet
    }
}

/// Finds the records of one export. Its [`Form::Item`] parts are not for a validator.
pub struct ExportSplitter {
    layout: Layout,
    bytes_max: usize,
    file: u32,
    line: u64,
    levels: Vec<Level>,
    scan: Option<Scan>,
    /// After a fault, all is passed over until a line starts with a bracket. This is then whether a
    /// line has just ended.
    lost: Option<bool>,
}

impl ExportSplitter {
    /// A splitter that holds no value longer than `bytes_max`.
    pub fn new(layout: Layout, bytes_max: usize) -> Self {
        Self { layout, bytes_max, file: 0, line: 1, levels: Vec::new(), scan: None, lost: None }
    }

    /// Like [`Splitter::split`](crate::Splitter::split).
    pub fn split(
        &mut self,
        bytes: &[u8],
        mut at: usize,
        supply: Supply,
        file: u32,
        parts: &mut Vec<Part>,
    ) -> usize {
        self.file = file;
        while at < bytes.len() {
            let Some(length) = self.step(&bytes[at..], at, parts) else { break };
            self.line += count_lines(&bytes[at..at + length]);
            at += length;
        }
        if supply == Supply::Ended && !self.levels.is_empty() {
            self.refuse(
                "the file ends inside a value; the records before that were read",
                &bytes[at..],
                parts,
            );
        }
        at
    }

    /// Deals with the start of `rest`, which is at `start`, and says how much that was.
    fn step(&mut self, rest: &[u8], start: usize, parts: &mut Vec<Part>) -> Option<usize> {
        if let Some(is_new_line) = self.lost {
            if !is_new_line || !matches!(rest[0], b'{' | b'[') {
                let end = memchr::memchr(b'\n', rest);
                self.lost = Some(end.is_some());
                return Some(end.map_or(rest.len(), |end| end + 1));
            }
            self.lost = None;
        }
        if self.scan.is_none() {
            let gap =
                rest.iter().take_while(|it| it.is_ascii_whitespace() || b",:".contains(it)).count();
            if gap > 0 {
                return Some(gap);
            } else if let Some(length) = self.follow(rest, parts) {
                return Some(length);
            }
        }
        let mut scan = self.scan.take().unwrap_or_default();
        match scan.end(rest) {
            End::At(end) => {
                self.take(&rest[..end], start, scan.dropped + end, parts);
                Some(end)
            }
            End::Broken(end) => {
                self.refuse("a line ends inside a string", &rest[..end], parts);
                Some(end)
            }
            End::NotYet => {
                let is_held = scan.seen <= self.bytes_max;
                scan.dropped = if is_held { 0 } else { scan.seen };
                self.scan = Some(scan);
                (!is_held).then_some(rest.len())
            }
        }
    }

    /// Deals with a bracket on the way, or with what cannot be there. Anything else starts a value.
    fn follow(&mut self, rest: &[u8], parts: &mut Vec<Part>) -> Option<usize> {
        let (Layout { through, records }, line) = (self.layout, self.line);
        let object = || Level::Object(Object { line, ..Object::default() });
        let inner = match (self.levels.last_mut(), rest[0]) {
            (None | Some(Level::Array), b'{') => object(),
            (None, b'[') => Level::Records("{}".into()),
            (Some(Level::Array | Level::Records(_)), b']')
            | (Some(Level::Object(Object { key: None, .. })), b'}') => {
                self.close(parts);
                return Some(1);
            }
            (Some(Level::Object(holder @ Object { key: Some(_), .. })), first @ (b'{' | b'[')) => {
                let is_named = |name: &&str| {
                    holder.key.as_ref().is_some_and(|it| it[1..it.len() - 1] == *name.as_bytes())
                };
                let inner = match first {
                    b'[' if is_named(&records) && holder.members.len() > CONTEXT_BYTES_MAX => {
                        Level::Records("{}".into())
                    }
                    b'[' if is_named(&records) => {
                        Level::Records(String::from_utf8_lossy(&holder.text()).into())
                    }
                    _ if !through.iter().any(is_named) => return None,
                    b'[' => Level::Array,
                    _ => object(),
                };
                (holder.key, holder.is_holder) = (None, true);
                inner
            }
            (Some(Level::Object(Object { key: None, .. })), b'"') => return None,
            (Some(Level::Records(_) | Level::Object(Object { key: Some(_), .. })), first)
                if !b"}]".contains(&first) =>
            {
                return None;
            }
            (_, first) => {
                let text = &rest[..memchr::memchr(b'\n', rest).unwrap_or(rest.len())];
                // An object that was cut short is followed by the next.
                let is_next = first == b'{' && self.levels.len() == 1;
                self.refuse(
                    "it is not sound JSON here; check `--format`",
                    if is_next { b"" } else { text },
                    parts,
                );
                self.lost = Some(is_next);
                return Some(0);
            }
        };
        if self.levels.len() > 2 * through.len() + 2 {
            self.refuse("it is nested too deeply to be an export", b"", parts);
        } else {
            self.levels.push(inner);
        }
        Some(1)
    }

    fn close(&mut self, parts: &mut Vec<Part>) {
        let Some(Level::Object(object)) = self.levels.pop() else { return };
        if self.levels.is_empty() && !object.is_holder {
            let form = match String::from_utf8(object.text()) {
                Ok(text) if !object.is_cut => Form::Item(text.into()),
                Ok(text) => self.too_large(text.as_bytes(), self.bytes_max + 1),
                Err(error) => refused("it is not UTF-8; convert the file", error.as_bytes()),
            };
            parts.push(Part { file: self.file, line: object.line, span: Span::default(), form });
        }
    }

    /// Takes a key, a member's value or a record, of which `value` is all unless it is too long.
    fn take(&mut self, value: &[u8], start: usize, length: usize, parts: &mut Vec<Part>) {
        let (file, line, bytes_max) = (self.file, self.line, self.bytes_max);
        match self.levels.last_mut().expect("a value is inside something") {
            Level::Records(context) if length <= bytes_max => {
                parts.push(Part {
                    file,
                    line,
                    span: Span::new(start, start + length),
                    form: Form::Item(context.clone()),
                });
            }
            Level::Object(object) => match object.key.take() {
                None => {
                    object.key = Some(if length <= bytes_max { value } else { br#""""# }.into())
                }
                Some(key) if object.members.len() + key.len() + length <= bytes_max => {
                    [b",", &key[..], b":", value]
                        .iter()
                        .for_each(|it| object.members.extend_from_slice(it));
                }
                Some(_) => object.is_cut = true,
            },
            _ => parts.push(Part {
                file,
                line,
                span: Span::default(),
                form: self.too_large(value, length),
            }),
        }
    }

    fn too_large(&self, kept: &[u8], length: usize) -> Form {
        Form::Refused(
            (Refusal::too_large(length as u64, self.bytes_max), Some(Excerpt::of(kept))).into(),
        )
    }

    fn refuse(&mut self, problem: &str, text: &[u8], parts: &mut Vec<Part>) {
        let (line, kept) = match self.levels.drain(..).next() {
            Some(Level::Object(object)) if !object.is_holder => {
                (object.line, [&object.text(), text].concat())
            }
            _ => (self.line, text.into()),
        };
        parts.push(Part {
            file: self.file,
            line,
            span: Span::default(),
            form: refused(problem, &kept),
        });
        (self.scan, self.lost) = (None, Some(false));
    }
}

impl Object {
    fn text(&self) -> Vec<u8> {
        [b"{", self.members.get(1..).unwrap_or_default(), b"}"].concat()
    }
}

fn refused(problem: &str, text: &[u8]) -> Form {
    let excerpt = (!text.is_empty()).then(|| Excerpt::whole(text));
    Form::Refused((Refusal::new(Category::Undecodable, "$", problem), excerpt).into())
}
