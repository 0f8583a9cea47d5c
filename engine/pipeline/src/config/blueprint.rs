//! The part of a configuration that a remote domain needs. A node sends it to the domain's host, so
//! the two cannot drift apart.

use super::{Config, ConfigError, Sources, overlay};
use crate::Catalog;
use crate::transform::starlang::Declaration;
use serde::{Deserialize, Serialize};
use toml::Table;

/// Manifests, limits and transforms. It has no address, key, path or CPU.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Blueprint {
    settings: String,
    /// The text of each `.star` file.
    transforms: Vec<String>,
}

impl Blueprint {
    /// What travels of the operator's `settings`.
    pub(super) fn of(mut settings: Table, transforms: Vec<String>) -> Self {
        settings.retain(|name, _| {
            ["actors", "datasets", "domains", "limits", "made_by"].contains(&name)
        });
        let mut keep = |table, is_kept: fn(&str) -> bool| {
            let entries = settings.get_mut(table).and_then(toml::Value::as_table_mut);
            let entries = entries.into_iter().flat_map(Table::iter_mut);
            for entry in entries.filter_map(|(_, entry)| entry.as_table_mut()) {
                entry.retain(|name, _| is_kept(name));
            }
        };
        keep("actors", |name| name != "cores");
        keep("domains", |name| ["enabled", "restricted"].contains(&name));
        Self { settings: settings.to_string(), transforms }
    }
}

impl Config {
    /// Reads another node's blueprint. It can name no file, and no variable is expanded in it.
    pub(crate) fn from_blueprint(catalog: &Catalog, plan: &Blueprint) -> Result<Self, ConfigError> {
        let (mut sources, mut all) = Sources::built_in(catalog)?;
        sources.is_literal = true;
        overlay(&mut all, sources.add_toml("the node's configuration", &plan.settings)?);
        let mut transforms = Vec::new();
        for text in &plan.transforms {
            let start = sources.add("the node's transform", text);
            transforms.push(Declaration::read(&sources, start, text)?);
        }
        let (node, (folder, blueprint)) = (sources.deserialize(all)?, Default::default());
        Ok(Self {
            catalog: catalog.clone(),
            sources,
            node,
            transforms,
            folder,
            blueprint,
            origin: serde_json::Value::Null,
            bbpd: None,
        })
    }
}
