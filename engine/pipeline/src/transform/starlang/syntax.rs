//! StarLang's tokens and lists. Nothing is evaluated.

use std::ops::Range;

const DEPTH_MAX: usize = 128;

/// A place in the text, what is wrong there, and what to do.
pub(super) type Complaint = (Range<usize>, String, String);

#[derive(Debug, PartialEq)]
pub(super) enum Value {
    List(Vec<Node>),
    /// An identifier, or with its colon a keyword.
    Word(String),
    Text(String),
    Integer(i64),
}

#[derive(Debug, PartialEq)]
pub(super) struct Node {
    pub at: Range<usize>,
    pub value: Value,
}

pub(super) fn complain<T>(at: Range<usize>, problem: &str, fix: &str) -> Result<T, Complaint> {
    Err((at, problem.into(), fix.into()))
}

/// Every form of a text whose first byte is at the offset `start`.
pub(super) fn parse(text: &str, start: usize) -> Result<Vec<Node>, Complaint> {
    let (mut open, mut items, mut offset) = (Vec::new(), Vec::new(), 0);
    while let Some(first) = text[offset..].chars().next() {
        let (rest, at) = (&text[offset..], start + offset);
        let (length, value) = match first {
            ';' => (rest.find(['\n', '\r']).unwrap_or(rest.len()), None),
            _ if first.is_whitespace() => (first.len_utf8(), None),
            '(' if open.len() == DEPTH_MAX => {
                return complain(at..at, "lists nest more than 128 deep", "a transform needs four");
            }
            '(' => {
                open.push((at, std::mem::take(&mut items)));
                (1, None)
            }
            ')' => {
                let Some((opened, outer)) = open.pop() else {
                    return complain(at..at, "this `)` closes nothing", "remove it");
                };
                let value = Value::List(std::mem::replace(&mut items, outer));
                items.push(Node { at: opened..at + 1, value });
                (1, None)
            }
            '"' => string(rest, at).map(|(length, text)| (length, Some(Value::Text(text))))?,
            _ => {
                let length = rest.find(|c: char| c.is_whitespace() || "();\"".contains(c));
                let token = &rest[..length.unwrap_or(rest.len())];
                (token.len(), Some(atom(token, at)?))
            }
        };
        items.extend(value.map(|value| Node { at: at..at + length, value }));
        offset += length;
    }
    match open.pop() {
        Some((at, _)) => complain(at..at, "this `(` is never closed", "add a `)`"),
        None => Ok(items),
    }
}

/// The length and text of the string that starts `rest`.
fn string(rest: &str, at: usize) -> Result<(usize, String), Complaint> {
    let (mut text, mut characters) = (String::new(), rest.char_indices().skip(1));
    while let Some((offset, character)) = characters.next() {
        text.push(match (character, (character == '\\').then(|| characters.next()).flatten()) {
            ('"', _) => return Ok((offset + 1, text)),
            (_, None) => character,
            (_, Some((_, 'n'))) => '\n',
            (_, Some((_, 'r'))) => '\r',
            (_, Some((_, 't'))) => '\t',
            (_, Some((_, escaped @ ('\\' | '"')))) => escaped,
            _ => {
                let fix = r#"the escapes are \n, \r, \t, \\ and \""#;
                return complain(at + offset..at + offset, "this is not an escape", fix);
            }
        });
    }
    complain(at..at, "this string is never closed", "add a `\"`")
}

fn atom(token: &str, at: usize) -> Result<Value, Complaint> {
    let refuse = |problem: &str, fix| complain(at..at, &format!("`{token}` {problem}"), fix);
    let digits = token.trim_start_matches(['+', '-', '.']);
    if token.contains(['#', '\'', '`', ',']) || token == "." {
        refuse("is not StarLang", "remove `#`, quotes, commas and lone dots; spaces separate items")
    } else if digits.starts_with(|c: char| c.is_ascii_digit()) {
        let problem = "is not a whole decimal number";
        token.parse().map(Value::Integer).or_else(|_| refuse(problem, "write digits alone"))
    } else if token.rfind(':').is_some_and(|colon| colon > 0) {
        refuse("has a colon inside it", "a colon only starts a keyword, as in `:handler`")
    } else {
        Ok(Value::Word(token.into()))
    }
}
