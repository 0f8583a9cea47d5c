//! GraphML, which Gephi, yEd and NetworkX read.

use super::{Edge, Node};
use std::io::{self, Write};

/// Writes one directed graph. Nodes and edges may come in any order.
pub struct GraphMl<W>(W);

/// A text as XML can hold it. XML has no way to write most control characters.
fn escaped(text: &str) -> String {
    let text = text.replace(|it: char| it < ' ' || matches!(it, '\u{fffe}' | '\u{ffff}'), " ");
    quick_xml::escape::escape(text).into()
}

impl<W: Write> GraphMl<W> {
    /// Begins one.
    pub fn begin(mut out: W) -> io::Result<Self> {
        writeln!(out, r#"<?xml version="1.0" encoding="UTF-8"?>"#)?;
        writeln!(out, r#"<graphml xmlns="http://graphml.graphdrawing.org/xmlns">"#)?;
        for (name, of) in [
            ("label", "node"),
            ("dtype", "node"),
            ("dataset", "node"),
            ("predicate", "edge"),
            ("relation", "edge"),
        ] {
            writeln!(
                out,
                r#"<key id="{name}" for="{of}" attr.name="{name}" attr.type="string"/>"#
            )?;
        }
        writeln!(out, r#"<graph edgedefault="directed">"#).map(|()| Self(out))
    }

    fn data(&mut self, values: &[(&str, Option<&String>)]) -> io::Result<()> {
        let mut known = values.iter().filter_map(|&(key, value)| Some((key, escaped(value?))));
        known.try_for_each(|(key, value)| write!(self.0, r#"<data key="{key}">{value}</data>"#))
    }

    /// Adds a node.
    pub fn node(&mut self, Node { id, label, dtype, dataset }: &Node) -> io::Result<()> {
        write!(self.0, r#"<node id="{}">"#, escaped(id))?;
        self.data(&[
            ("label", label.as_ref()),
            ("dtype", dtype.as_ref()),
            ("dataset", dataset.as_ref()),
        ])?;
        writeln!(self.0, "</node>")
    }

    /// Adds an edge.
    pub fn edge(&mut self, Edge { id, subject, predicate, object }: &Edge) -> io::Result<()> {
        write!(self.0, r#"<edge source="{}" target="{}">"#, escaped(subject), escaped(object))?;
        self.data(&[("predicate", Some(predicate)), ("relation", Some(id))])?;
        writeln!(self.0, "</edge>")
    }

    /// Ends it.
    pub fn end(mut self) -> io::Result<W> {
        writeln!(self.0, "</graph>\n</graphml>").map(|()| self.0)
    }
}
