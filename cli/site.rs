//! Where a command works: its data directory, its configuration, and any node that is there.
//!
//! A directory remembers its configuration. Without that, a forgotten `--config` would store
//! documents under other routes, and so leave them unrestricted and unseen by their workflows.

use crate::arguments::{Checking, Data, EngineOptions};
use crate::output::complain;
use anyhow::{Context, bail};
use indicatif::HumanBytes;
use serde::{Deserialize, Serialize};
use signal_hook::consts::SIGXFSZ;
use starplane_bridges::Client;
use starplane_bridges::keys::replace_file;
use starplane_pipeline::{Catalog, Config, Engine, Overrides, Plan};
use starplane_runtime::Host;
use starplane_store::{Error, HostDisk, Snapshot, TornTail};
use std::path::{Path, PathBuf};
use std::sync::Arc;

const MEMO_FILE: &str = "configuration.json";
const MEMO_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Memo {
    version: u32,
    /// The configuration that the directory was last written under.
    path: Option<PathBuf>,
}

pub struct Site<'a> {
    pub catalog: &'a Catalog,
    pub directory: PathBuf,
    /// The configuration that was named, and where.
    named: Option<(Config, &'a Path)>,
}

impl Checking {
    /// The overrides of a command that does one job and ends.
    pub fn overrides(&self) -> Overrides {
        Overrides {
            document_bytes_max: self.max_document_size,
            document_depth_max: self.max_depth,
            cpus_max: self.cores.map(usize::from),
            is_batch: true,
            ..Overrides::default()
        }
    }
}

impl EngineOptions {
    pub fn overrides(&self) -> Overrides {
        Overrides { quarantine_bytes_max: self.max_quarantine_size, ..self.checking.overrides() }
    }
}

impl<'a> Site<'a> {
    pub fn find(catalog: &'a Catalog, data: &'a Data) -> anyhow::Result<Self> {
        let load = |path: &'a Path| Config::load(catalog, path).map(|config| (config, path));
        let named = data.config.as_deref().map(load).transpose()?;
        let configured = || named.as_ref().map_or("starplane-data".into(), |it| it.0.data_dir());
        Ok(Self { catalog, directory: data.directory.clone().unwrap_or_else(configured), named })
    }

    /// Whether the configuration that was named is star-bbpd's.
    pub fn is_bbpd(&self) -> bool {
        self.named.as_ref().is_some_and(|it| it.0.is_bbpd())
    }

    pub fn snapshot(&self) -> Result<Snapshot, Error> {
        Snapshot::open(HostDisk::at(&self.directory))
    }

    /// The node that has the directory, if one does.
    pub fn node(&self) -> anyhow::Result<Option<Client>> {
        Ok(Client::connect(&self.directory)?)
    }

    /// Like [`Site::node`], for a command that has settings of its own. The node's would apply, so
    /// they must not differ.
    pub fn node_for(&self, options: &EngineOptions) -> anyhow::Result<Option<Client>> {
        let (Some(node), directory) = (self.node()?, self.directory.display()) else {
            return Ok(None);
        };
        if options.checking != Checking::default() || options.max_quarantine_size.is_some() {
            bail!(
                "a node has {directory}, and its own limits and cores apply; leave those options out"
            );
        }
        if let Some((_, path)) = self.named
            && self.plan(options.overrides())?.routing_digest != node.hello.routing_digest
        {
            bail!(
                "the node in {directory} has other routes than {}; restart it with that file first",
                path.display()
            );
        }
        Ok(Some(node))
    }

    pub fn running_node(&self) -> anyhow::Result<Client> {
        let directory = self.directory.display();
        self.node()?.with_context(|| {
            format!(
                "no node is running in {directory}; check --data or --config, or start one with `starplane run`"
            )
        })
    }

    fn remembered(&self) -> anyhow::Result<Option<PathBuf>> {
        let path = self.directory.join(MEMO_FILE);
        if !path.is_file() {
            return Ok(None);
        }
        let read = || Ok::<Memo, anyhow::Error>(serde_json::from_slice(&std::fs::read(&path)?)?);
        match read().with_context(|| {
            format!("cannot read {}; name the configuration with --config", path.display())
        })? {
            Memo { version: ..=MEMO_VERSION, path } => Ok(path),
            _ => bail!("{} was written by a newer starplane; upgrade this one", path.display()),
        }
    }

    pub fn plan(&self, overrides: Overrides) -> anyhow::Result<Plan> {
        let overrides = Overrides { data_dir: Some(self.directory.clone()), ..overrides };
        let link = |config: &Config| {
            let mut plan = Plan::link(config, &Host::detect(), &overrides)?;
            plan.services.ocr.iter_mut().for_each(|ocr| ocr.warden = Some("/proc/self/exe".into()));
            Ok(plan)
        };
        if let Some((config, _)) = &self.named {
            return link(config);
        }
        match self.remembered()? {
            None => link(&Config::built_in(self.catalog)?),
            Some(path) if path.is_file() && !is_fleeting(&path) => {
                link(&Config::load(self.catalog, &path)?)
            }
            Some(path) => bail!(
                "{} was last used with {}, which is gone; name a configuration with --config, or \
                 /dev/null for none",
                self.directory.display(),
                path.display()
            ),
        }
    }

    /// The configuration that [`Site::plan`] follows, if there is one.
    pub fn configuration(&self) -> anyhow::Result<Option<PathBuf>> {
        self.named.as_ref().map_or_else(|| self.remembered(), |(_, path)| Ok(Some(path.into())))
    }

    /// The same directory under the configuration that it remembers, for a command that only asks.
    pub fn as_remembered(&self) -> Self {
        Self { catalog: self.catalog, directory: self.directory.clone(), named: None }
    }

    /// Starts an engine, and says what it found.
    pub fn start(&self, plan: Plan) -> anyhow::Result<Engine> {
        // With a handler, passing a limit on file size is an error like a full disk, and not death.
        signal_hook::flag::register(SIGXFSZ, Arc::default())?;
        let engine = Engine::start(plan)?;
        if let Some((_, path)) = self.named {
            self.remember(path)
                .with_context(|| format!("cannot write to {}", self.directory.display()))?;
        }
        if let Some(TornTail { folder, bytes }) = &engine.torn_tail {
            let (bytes, folder) = (HumanBytes(*bytes), folder.display());
            complain(
                "warning",
                format_args!(
                    "the last run stopped in mid-write, and left a torn tail of {bytes} that was \
                     never acknowledged. It is set aside in {folder}, and may be deleted; send \
                     again whatever that run had not answered"
                ),
            );
        }
        if engine.are_routes_new {
            let advice = "`starplane replay NAME` runs a workflow or transform over what was stored without it";
            complain("note", format_args!("the routes or transforms have changed; {advice}"));
        }
        Ok(engine)
    }

    /// The path is made absolute without following links, which may be moved to a later release.
    fn remember(&self, path: &Path) -> anyhow::Result<()> {
        let path =
            (path != Path::new("/dev/null")).then(|| std::path::absolute(path)).transpose()?;
        if self.remembered().ok().as_ref() != Some(&path) {
            let memo = serde_json::to_vec(&Memo { version: MEMO_VERSION, path })?;
            replace_file(&self.directory, MEMO_FILE, &memo)?;
        }
        Ok(())
    }
}

/// Whether a path means something else in each process, as `/dev/stdin` does.
fn is_fleeting(path: &Path) -> bool {
    ["/dev/stdin", "/dev/fd", "/proc"].iter().any(|start| path.starts_with(start))
}
