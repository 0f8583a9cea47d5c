//! The fields at the top of a file: YAML between two lines of `---`, or in plain text, lines of
//! `Name: value` up to the first blank one.

use saphyr_parser::{Event, Parser, ScalarStyle};
use starplane_codec::quote;
use std::collections::BTreeMap;

const BYTES_MAX: usize = 64 << 10;
const SHAPE: &str =
    "write `name: value` or `name: [one, two]`, and quote a value that has `: ` in it";

/// Each value is kept as text, so `007` stays so. Names are in lower case, with `_` between words.
#[derive(Default)]
pub(super) struct Fields {
    pub values: BTreeMap<String, Vec<String>>,
    /// Whether a list is written as one text, with semicolons.
    is_plain: bool,
    /// The names of those that were written as lists.
    lists: Vec<String>,
}

impl Fields {
    /// A file's fields, and the text after them. Its lines must end in LF.
    pub fn split(text: &str) -> Result<(Self, &str), String> {
        let (text, mut fields) = (text.trim_start(), Self::default());
        let is_fence = |line: &&str| matches!(line.trim_end(), "---" | "...");
        let (opening, rest) = text.split_once('\n').unwrap_or((text, ""));
        fields.is_plain = !is_fence(&opening);
        let rest = if fields.is_plain { text } else { rest };
        let is_end = |line: &&str| is_fence(line) || fields.is_plain && line.trim().is_empty();
        let (head, body) = rest
            .split_at(rest.split_inclusive('\n').take_while(|it| !is_end(it)).map(str::len).sum());
        if head.len() > BYTES_MAX || body.is_empty() && !fields.is_plain {
            return Err("no line of `---` ends its front matter within 64 KiB; add one".into());
        }
        if fields.is_plain {
            fields.read_plain(head)?
        } else {
            fields.read_yaml(head)?
        }
        Ok((fields, body.split_once('\n').map_or("", |it| it.1).trim()))
    }

    fn insert(&mut self, name: &str, mut values: Vec<String>) -> Result<(), String> {
        values.retain(|it| !it.is_empty());
        let name = name.trim().to_lowercase().replace([' ', '-'], "_");
        match self.values.insert(name.clone(), values) {
            Some(_) => Err(format!("it has {} twice; keep one", quote(&name))),
            None => Ok(()),
        }
    }

    fn read_plain(&mut self, head: &str) -> Result<(), String> {
        let lack =
            "it has no front matter; begin it with `---`, fields such as `case: NAME`, and `---`";
        head.lines().try_for_each(|line| {
            let (name, value) = line
                .split_once(':')
                .filter(|it| it.0.len() <= 40 && it.0.starts_with(char::is_alphabetic))
                .ok_or(lack)?;
            self.insert(name, vec![value.trim().into()])
        })
    }

    fn read_yaml(&mut self, head: &str) -> Result<(), String> {
        let (mut name, mut list, mut depth) = (None::<String>, None::<Vec<String>>, 0);
        let wrong = |line: usize| format!("line {} cannot be read; {SHAPE}", line + 1);
        for parsed in Parser::new_from_str(head) {
            let (event, span) = parsed.map_err(|error| wrong(error.marker().line()))?;
            match (event, &mut list) {
                (Event::Scalar(text, style, ..), _) if depth == 1 => {
                    let is_null = style == ScalarStyle::Plain && matches!(&*text, "~" | "null");
                    let text = if is_null { "" } else { text.trim() }.to_owned();
                    match (&mut list, name.take()) {
                        (Some(list), own) => (name, _) = (own, list.push(text)),
                        (None, Some(name)) => self.insert(&name, vec![text])?,
                        (None, None) => name = Some(text),
                    }
                }
                (Event::MappingStart(..), _) if depth == 0 => depth = 1,
                (Event::SequenceStart(..), None) if name.is_some() => {
                    self.lists.extend(name.clone());
                    list = Some(Vec::new());
                }
                (Event::SequenceEnd, _) => {
                    self.insert(&name.take().unwrap_or_default(), list.take().unwrap_or_default())?
                }
                (
                    Event::Scalar(..)
                    | Event::Alias(_)
                    | Event::MappingStart(..)
                    | Event::SequenceStart(..),
                    _,
                ) => {
                    return Err(wrong(span.start.line()));
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Takes out a field that has one value, by any of its names.
    pub fn one(&mut self, names: &[&str]) -> Result<Option<String>, String> {
        let mut values = names.iter().filter_map(|it| self.values.remove(*it)).flatten();
        match (values.next(), values.next()) {
            (first, None) => Ok(first),
            _ => Err(format!("`{}` has more than one value; keep one", names[0])),
        }
    }

    /// Whether a field is one text with commas, and no semicolon.
    pub fn is_run_together(&self, name: &str) -> bool {
        let is_unclear = |it: &String| it.contains(',') && !it.contains(';');
        !self.lists.iter().any(|it| it.eq_ignore_ascii_case(name))
            && self.values.get(name).into_iter().flatten().any(is_unclear)
    }

    /// Takes out a list.
    pub fn many(&mut self, names: &[&str]) -> Vec<String> {
        let values: Vec<_> =
            names.iter().filter_map(|it| self.values.remove(*it)).flatten().collect();
        let items = values
            .iter()
            .flat_map(|value| value.split(|it| it == ';' && (self.is_plain || values.len() == 1)));
        items.map(|it| it.trim().to_owned()).filter(|it| !it.is_empty()).collect()
    }
}
