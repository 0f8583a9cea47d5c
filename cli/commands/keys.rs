//! `keygen`, and `key create`, `list` and `revoke`. A running node sees each change to its bearer
//! keys at its next request.

use crate::Status;
use crate::output::{complain, json_line, stdout, table};
use crate::site::Site;
use anyhow::{Context, bail};
use starplane_bridges::keys::{Key, Keys};
use starplane_pipeline::{Grant, Scope};
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

pub fn generate(path: &Path) -> anyhow::Result<Status> {
    let (keys, mut out) = (starplane_bridges::zeromq::generate_keys()?, stdout());
    if path == "-" {
        write!(out, "{}", keys.certificate())?;
    } else {
        let write = |mut file: File| {
            file.write_all(keys.certificate().as_bytes()).and_then(|()| file.sync_all())
        };
        let problem =
            || format!("cannot make {}; name a new file in a folder of your own", path.display());
        File::options()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(path)
            .and_then(write)
            .with_context(problem)?;
        complain(
            "note",
            format_args!("wrote both keys to {}; give out only this one", path.display()),
        );
        writeln!(out, "{}", keys.public.text())?;
    }
    out.flush()?;
    Ok(Status::Done)
}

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
    let grant = Grant {
        name: name.into(),
        scopes: scopes.into(),
        datasets: datasets.into(),
        domains: None,
    };
    let mut out = stdout();
    writeln!(out, "{}", existing(site)?.create(grant.into())?)?;
    out.flush()?;
    Ok(Status::Done)
}

pub fn list(site: &Site, json: bool) -> anyhow::Result<Status> {
    let (keys, mut out) = (existing(site)?.list()?, stdout());
    let row = |Key { id, grant, created }: &Key| {
        let Grant { name, scopes, datasets, .. } = &**grant;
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
