//! A post's text, with each hidden link written out, so that the transform `urls` finds it whole.

use std::fmt::Write;

#[derive(Default)]
pub(super) struct Content {
    pub text: String,
    pub links: Vec<String>,
}

impl Content {
    pub fn push(&mut self, text: &str) {
        self.text.push_str(text);
    }

    /// Adds text on a line of its own.
    pub fn push_line(&mut self, text: &str) {
        if !text.is_empty() {
            self.text.extend((!self.text.is_empty()).then_some('\n'));
            self.push(text);
        }
    }

    /// Adds a link, which is shown as `label`. What in that looks like a link is not one: it is
    /// shortened, or is meant to mislead.
    pub fn push_link(&mut self, label: &str, url: &str) {
        if !is_web(url) {
            return self.push(label);
        }
        let is_address =
            !label.contains(char::is_whitespace) && label.trim_end_matches('.').contains('.');
        for word in label
            .split_inclusive(char::is_whitespace)
            .filter(|it| !is_address && !it.contains("://"))
        {
            self.push(word);
        }
        if self.text.ends_with(|it: char| !it.is_whitespace() && it != '(') {
            self.text.push(' ');
        }
        self.text.push('<');
        for next in url.chars() {
            match next.is_ascii_whitespace() || "<>\"`".contains(next) {
                true => write!(self.text, "%{:02X}", next as u8).expect("a String takes any write"),
                false => self.text.push(next),
            }
        }
        self.text.push('>');
        self.links.push(url.into());
    }

    /// Adds the link of a card or a button, unless the text has it.
    pub fn append_link(&mut self, url: &str) {
        if is_web(url)
            && !self.links.iter().any(|it| it == url)
            && !self.text.split_whitespace().any(|it| it == url)
        {
            self.text.extend((!self.text.is_empty()).then_some('\n'));
            self.push_link("", url);
        }
    }
}

fn is_web(url: &str) -> bool {
    url.split_once("://").is_some_and(|(scheme, _)| {
        ["http", "https"].iter().any(|it| scheme.eq_ignore_ascii_case(it))
    })
}
