//! The files of a configuration. They are laid end to end, so that one offset names a place in any.

use super::ConfigError;
use std::borrow::Cow;
use std::io::Read;
use std::ops::Range;
use std::path::Path;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

const FILE_BYTES_MAX: u64 = 1 << 20;

struct File {
    name: String,
    text: String,
    start: usize,
}

#[derive(Default)]
pub(crate) struct Sources {
    files: Vec<File>,
    /// The place of each key and value, and its dotted path.
    fields: Vec<(Range<usize>, String)>,
    /// Offsets below this are in manifests that are built into the program.
    built_in_end: usize,
    /// Whether `${NAME}` is left as it is.
    pub(super) is_literal: bool,
}

/// The text of a file, which may start with a byte order mark.
pub(crate) fn read(path: &Path) -> Result<String, ConfigError> {
    let refuse = |problem: String, fix: &str| {
        let file = path.display().to_string();
        ConfigError { file, line: None, field: None, problem, fix: fix.into() }
    };
    let unreadable = |error| refuse(format!("cannot be read: {error}"), "name a UTF-8 text file");
    let (file, mut text) = (std::fs::File::open(path).map_err(unreadable)?, String::new());
    let mut decoder = encoding_rs_io::DecodeReaderBytesBuilder::new();
    let decoded = decoder.utf8_passthru(true).strip_bom(true).build(file);
    match decoded.take(FILE_BYTES_MAX + 1).read_to_string(&mut text).map_err(unreadable)? as u64 {
        ..=FILE_BYTES_MAX => Ok(text),
        _ => Err(refuse("is larger than 1 MiB".into(), "split it into several manifests")),
    }
}

impl Sources {
    fn end(&self) -> usize {
        self.files.last().map_or(0, |last| last.start + last.text.len() + 1)
    }

    /// Adds a file, and returns the offset of its start.
    pub fn add(&mut self, name: &str, text: &str) -> usize {
        let start = self.end();
        self.files.push(File { name: name.into(), text: text.into(), start });
        start
    }

    /// Adds a TOML file, and returns its content with the variables in its values expanded.
    pub fn add_toml<'a>(&mut self, name: &str, text: &'a str) -> Result<DeTable<'a>, ConfigError> {
        let start = self.add(name, text);
        let table = DeTable::parse(text).map_err(|error| {
            let at = start + error.span().map_or(0, |span| span.start);
            let fix = "write it as TOML: `key = \"text\"`, `key = 1` or `key = [1, 2]`, \
                       each key once under its `[table]`";
            self.error(at..at, error.message(), fix)
        })?;
        self.place_table(table.into_inner(), start, "")
    }

    fn place_table<'a>(
        &mut self,
        table: DeTable<'a>,
        start: usize,
        path: &str,
    ) -> Result<DeTable<'a>, ConfigError> {
        let mut placed = DeTable::new();
        for (key, value) in table {
            let (span, name) = (shift(key.span(), start), key.into_inner().into_owned());
            let is_bare = name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
            let step = if is_bare { name.clone() } else { format!("{name:?}") };
            let path = if path.is_empty() { step } else { format!("{path}.{step}") };
            self.fields.push((span.clone(), path.clone()));
            placed.insert(Spanned::new(span, name.into()), self.place_value(value, start, &path)?);
        }
        Ok(placed)
    }

    fn place_value<'a>(
        &mut self,
        value: Spanned<DeValue<'a>>,
        start: usize,
        path: &str,
    ) -> Result<Spanned<DeValue<'a>>, ConfigError> {
        let span = shift(value.span(), start);
        self.fields.push((span.clone(), path.into()));
        let value = match value.into_inner() {
            DeValue::Table(table) => DeValue::Table(self.place_table(table, start, path)?),
            DeValue::Array(items) => {
                let items = items.into_iter().map(|item| self.place_value(item, start, path));
                DeValue::Array(items.collect::<Result<_, _>>()?)
            }
            // Z85 has `$` and `{` among its digits.
            DeValue::String(text) if self.is_literal || is_curve_key(path, &text) => {
                DeValue::String(text)
            }
            DeValue::String(text) => DeValue::String(self.expand(&text, span.clone())?.into()),
            other => other,
        };
        Ok(Spanned::new(span, value))
    }

    /// Replaces each `${NAME}`.
    fn expand(&self, text: &str, at: Range<usize>) -> Result<String, ConfigError> {
        let mut pieces = text.split("${");
        let mut expanded = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let unclosed = || self.error(at.clone(), "has `${` without `}`", "write `${NAME}`");
            let (name, rest) = piece.split_once('}').ok_or_else(unclosed)?;
            let problem = format!("uses the variable {name}, which is not set");
            let unset = |_| self.error(at.clone(), problem, "set it, or write the value here");
            expanded += &(std::env::var(name).map_err(unset)? + rest);
        }
        Ok(expanded)
    }

    /// Every file that is added from now on is the operator's.
    pub fn end_built_in(&mut self) {
        self.built_in_end = self.end();
    }

    pub fn is_built_in(&self, at: Range<usize>) -> bool {
        at.start < self.built_in_end
    }

    fn locate(&self, offset: usize) -> (&str, usize) {
        let file = self.files.iter().rfind(|file| file.start <= offset).expect("there is a file");
        let before = &file.text.as_bytes()[..(offset - file.start).min(file.text.len())];
        (&file.name, 1 + memchr::memchr_iter(b'\n', before).count())
    }

    /// The file and line of a place.
    pub fn place(&self, at: Range<usize>) -> String {
        let (file, line) = self.locate(at.start);
        format!("{file}:{line}")
    }

    /// An error about what is at a place.
    pub fn error<'a>(
        &self,
        at: Range<usize>,
        problem: impl Into<Cow<'a, str>>,
        fix: impl Into<String>,
    ) -> ConfigError {
        let (file, line) = self.locate(at.start);
        let field = self.fields.iter().find(|(span, _)| *span == at).map(|(_, path)| path.clone());
        let (file, problem, fix) = (file.into(), problem.into().into(), fix.into());
        ConfigError { file, line: Some(line), field, problem, fix }
    }
}

fn is_curve_key(path: &str, text: &str) -> bool {
    let is_variable = text.starts_with("${") && text.ends_with('}');
    path.ends_with("_key") && !is_variable
}

fn shift(span: Range<usize>, start: usize) -> Range<usize> {
    span.start + start..span.end + start
}
