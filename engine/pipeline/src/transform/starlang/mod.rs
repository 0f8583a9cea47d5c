//! Transform declarations, in a subset of StarLang's actor syntax: one native `actor` whose handler
//! names an installed adapter, with its settings as metadata.

mod syntax;

use super::{Definition, Limits};
use crate::Catalog;
use crate::config::{ConfigError, Sources, choose_from};
use sha2::{Digest, Sha256};
use std::ops::Range;
use syntax::{Complaint, Node, Value, complain};
use toml::Spanned;

const KEYWORDS: [&str; 8] = [
    ":runtime",
    ":handler",
    ":accepts",
    ":produces",
    ":restart",
    ":mailbox",
    ":capabilities",
    ":metadata",
];
const METADATA: [&str; 5] =
    ["transformVersion", "selectors", "maxInputBytes", "maxCandidates", "maxOutputs"];
/// The heads of StarLang's other declarations.
const UNSUPPORTED: [&str; 10] = [
    "spec-library",
    "import",
    "scalar",
    "enum",
    "document",
    "predicate",
    "message",
    "macro",
    "domain-server",
    "dataflow",
];
const FORM: &str =
    "write `(actor NAME (:runtime native :handler … ))`, as docs/transforms.md shows";

type Word = Spanned<String>;

/// One `.star` file, before its names are looked up.
pub(crate) struct Declaration {
    pub name: Word,
    handler: Word,
    pub accepts: Vec<Word>,
    produces: Spanned<Vec<Word>>,
    pub selectors: Spanned<Vec<String>>,
    limits: Limits,
    digest: String,
}

impl Declaration {
    /// Reads the file that `sources` has at `start`.
    pub fn read(sources: &Sources, start: usize, text: &str) -> Result<Self, ConfigError> {
        let declaration = syntax::parse(text, start).and_then(|forms| match &forms[..] {
            [form] => Self::of(form),
            [] => complain(start..start, "declares nothing", FORM),
            [_, next, ..] => {
                complain(next.at.clone(), "has a second form", "give each its own file")
            }
        });
        declaration.map_err(|(at, problem, fix)| sources.error(at, problem, fix))
    }

    fn of(form: &Node) -> Result<Self, Complaint> {
        let (name, options) = match list(form)? {
            [head, ..] if UNSUPPORTED.iter().any(|it| is(head, it)) => return unsupported(head),
            [head, _, _, body, ..] if is(head, "actor") => return unsupported(body),
            [head, name, options] if is(head, "actor") => (word(name)?, options),
            _ => return complain(form.at.clone(), "is not an actor", FORM),
        };
        let pairs = list(options)?.chunks(2).map(|pair| (options.at.clone(), pair));
        let [runtime, handler, accepts, produces, restart, mailbox, capabilities, metadata] =
            settings(KEYWORDS, options, pairs)?;
        if !is(runtime, "native") {
            return unsupported(runtime);
        } else if !is(restart, "permanent") && !is(restart, "transient") {
            let problem = "a transform runs afresh on each document, so it cannot stay down";
            return complain(restart.at.clone(), problem, "write `:restart permanent`");
        }
        let capacity = match &mailbox.value {
            Value::List(items) if items.len() == 2 && is(&items[0], "bounded") => {
                positive(&items[1])?
            }
            _ => {
                return complain(
                    mailbox.at.clone(),
                    "the mailbox has no bound",
                    "write `(bounded 256)`",
                );
            }
        };
        if !matches!(list(capabilities)?, [only] if is(only, "emit-documents")) {
            let problem = "a transform has the capability `emit-documents`, and no other";
            return complain(capabilities.at.clone(), problem, "write `(emit-documents)`");
        }
        let entries = list(metadata)?.iter().map(|entry| Ok((entry.at.clone(), list(entry)?)));
        let entries = entries.collect::<Result<Vec<_>, Complaint>>()?;
        let [version, selectors, input, candidates, outputs] =
            settings(METADATA, metadata, entries)?;
        let paths: Vec<_> = text(selectors)?.split_whitespace().map(String::from).collect();
        let limits = Limits {
            input_bytes_max: positive(input)?,
            candidates_max: positive(candidates)?,
            outputs_max: positive(outputs)?,
            ..Limits::default()
        };
        let (handler, taken, made) = (word(handler)?, dtypes(accepts)?, dtypes(produces)?);
        let fixed =
            (&name, &handler, &taken, &made, word(restart)?, capacity, text(version)?, &paths);
        let bounds = [limits.input_bytes_max, limits.candidates_max, limits.outputs_max];
        let form = serde_json::to_vec(&(fixed, bounds)).expect("these are plain values");
        Ok(Self {
            name,
            handler,
            accepts: taken,
            produces: Spanned::new(produces.at.clone(), made),
            selectors: Spanned::new(selectors.at.clone(), paths),
            limits,
            digest: faster_hex::hex_string(&Sha256::digest(form)),
        })
    }

    /// The plain definition that it stands for.
    pub fn lower(&self, sources: &Sources, catalog: &Catalog) -> Result<Definition, ConfigError> {
        let handler = self.handler.get_ref();
        let adapter = catalog.adapters.get(&**handler).ok_or_else(|| {
            let fix = choose_from(handler, catalog.adapters.keys().copied());
            sources.error(
                self.handler.span(),
                format!("`{handler}` is not an installed adapter"),
                fix,
            )
        })?;
        let mut emits = adapter.emits().to_vec();
        emits.sort_unstable();
        if !self.produces.get_ref().iter().map(Spanned::get_ref).eq(&emits) {
            let types: Vec<_> =
                emits.iter().map(|dtype| format!("org.starintel/{dtype}@1")).collect();
            let problem = format!("`:produces` is not what `{handler}` emits");
            return Err(sources.error(
                self.produces.span(),
                problem,
                format!("write `({})`", types.join(" ")),
            ));
        }
        let selectors = |dtype: &Word| (dtype.get_ref().clone(), self.selectors.get_ref().clone());
        if self.selectors.get_ref().is_empty() {
            let fix = "name the fields to read, such as \"data.content\"";
            return Err(sources.error(self.selectors.span(), "`selectors` is empty", fix));
        }
        Ok(Definition {
            name: self.name.get_ref().clone(),
            adapter: adapter.clone(),
            selectors: self.accepts.iter().map(selectors).collect(),
            limits: self.limits,
            declared_digest: Some(self.digest.clone()),
        })
    }
}

/// The value for each of `names`, from pairs that must give each exactly once.
fn settings<'a, const N: usize>(
    names: [&str; N],
    whole: &Node,
    pairs: impl IntoIterator<Item = (Range<usize>, &'a [Node])>,
) -> Result<[&'a Node; N], Complaint> {
    let mut values = [None; N];
    for (at, pair) in pairs {
        let [key, value] = pair else {
            let at = pair.first().map_or(at, |first| first.at.clone());
            return complain(at, "a name and one value belong here", FORM);
        };
        let name = word(key)?.into_inner();
        let refuse =
            |problem, fix: &str| complain(key.at.clone(), &format!("`{name}` {problem}"), fix);
        match names.iter().position(|known| *known == name) {
            None if [":protocol", ":endpoint", ":service-uri"].contains(&&*name) => {
                return unsupported(key);
            }
            None => return refuse("is not a transform's setting", &choose_from(&name, names)),
            Some(position) if values[position].replace(value).is_some() => {
                return refuse("is given twice", "remove one");
            }
            Some(_) => {}
        }
    }
    match values.iter().position(Option::is_none) {
        Some(missing) => {
            complain(whole.at.clone(), &format!("`{}` is missing", names[missing]), "add it")
        }
        None => Ok(values.map(|value| value.expect("none is missing"))),
    }
}

fn unsupported<T>(node: &Node) -> Result<T, Complaint> {
    let problem = "this is StarLang, but beyond the subset that declares transforms";
    complain(node.at.clone(), problem, FORM)
}

fn is(node: &Node, expected: &str) -> bool {
    matches!(&node.value, Value::Word(word) if word == expected)
}

fn list(node: &Node) -> Result<&[Node], Complaint> {
    match &node.value {
        Value::List(items) => Ok(items),
        _ => complain(node.at.clone(), "a list belongs here", "put it in parentheses"),
    }
}

fn word(node: &Node) -> Result<Word, Complaint> {
    match &node.value {
        Value::Word(word) => Ok(Spanned::new(node.at.clone(), word.clone())),
        _ => complain(node.at.clone(), "a name belongs here", "write it bare, without quotes"),
    }
}

fn text(node: &Node) -> Result<&str, Complaint> {
    match &node.value {
        Value::Text(text) => Ok(text),
        _ => complain(node.at.clone(), "a string belongs here", "put it in double quotes"),
    }
}

fn positive(node: &Node) -> Result<usize, Complaint> {
    match node.value {
        Value::Integer(number @ 1..) => Ok(number as usize),
        _ => complain(node.at.clone(), "a limit belongs here", "write a number from 1 up"),
    }
}

/// The dtypes that a list of message types stands for, sorted.
fn dtypes(node: &Node) -> Result<Vec<Word>, Complaint> {
    let fix = "write `(org.starintel/<dtype>@1 …)`, such as `(org.starintel/message@1)`";
    let dtype = |item| {
        let name = word(item)?.into_inner();
        match name.strip_prefix("org.starintel/").and_then(|rest| rest.strip_suffix("@1")) {
            Some(dtype) => Ok(Spanned::new(item.at.clone(), dtype.to_owned())),
            None => complain(item.at.clone(), &format!("`{name}` is not a StarIntel type"), fix),
        }
    };
    let mut dtypes = list(node)?.iter().map(dtype).collect::<Result<Vec<_>, _>>()?;
    dtypes.sort();
    dtypes.dedup();
    if dtypes.is_empty() { complain(node.at.clone(), "the list is empty", fix) } else { Ok(dtypes) }
}
