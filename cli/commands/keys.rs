//! `key create`, `list` and `revoke`. A running node sees each change at its next request.

use crate::Status;
use crate::output::{json_line, stdout, table};
use crate::site::Site;
use anyhow::bail;
use starplane_bridges::keys::{Key, Keys, Scope};
use std::io::Write;

/// The keys of a directory that exists, so that a mistyped name is not taken for one without any.
fn existing(site: &Site) -> anyhow::Result<Keys> {
    if !site.directory.is_dir() {
        bail!(
            "there is no directory {}; check --data, or run `starplane run` first",
            site.directory.display()
        );
    }
    Ok(Keys::at(&site.directory))
}

pub fn create(
    site: &Site,
    name: &str,
    scopes: &[Scope],
    datasets: &[String],
) -> anyhow::Result<Status> {
    match (
        scopes.contains(&Scope::Admin),
        scopes.iter().find(|scope| scope.needs_datasets()),
        datasets,
    ) {
        (false, Some(scope), []) => {
            bail!("`{scope}` needs datasets; add --dataset NAME, or --dataset '*' for all")
        }
        (true, _, [_, ..]) => {
            bail!("`admin` covers every dataset; leave out --dataset, or name other scopes")
        }
        (false, ..) if scopes.contains(&Scope::Bulk) && !scopes.contains(&Scope::Write) => {
            bail!("`{}` sends nothing without `{}`; add that scope", Scope::Bulk, Scope::Write)
        }
        _ => {}
    }
    let key = Key {
        name: name.into(),
        scopes: scopes.into(),
        datasets: datasets.into(),
        ..Key::default()
    };
    let mut out = stdout();
    writeln!(out, "{}", existing(site)?.create(key)?)?;
    out.flush()?;
    Ok(Status::Done)
}

pub fn list(site: &Site, json: bool) -> anyhow::Result<Status> {
    let (keys, mut out) = (existing(site)?.list()?, stdout());
    let row = |Key { id, name, scopes, datasets, created }: &Key| {
        let scopes: Vec<_> = scopes.iter().map(Scope::to_string).collect();
        vec![name.clone(), id.clone(), created.clone(), scopes.join(","), datasets.join(",")]
    };
    match json {
        true => keys.iter().try_for_each(|key| json_line(&mut out, key))?,
        false => {
            let rows: Vec<_> = keys.iter().map(|key| row(key)).collect();
            table(&mut out, &["NAME", "ID", "CREATED", "SCOPES", "DATASETS"], &rows)?;
        }
    }
    out.flush()?;
    Ok(Status::Done)
}

pub fn revoke(site: &Site, name: &str) -> anyhow::Result<Status> {
    existing(site)?.revoke(name)?;
    Ok(Status::Done)
}
