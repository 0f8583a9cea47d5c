//! A node inside the test's own process, with the test's own workflows and adapters.

use super::{Folder, message};
use futures_lite::future::block_on;
use serde_json::{Value, json};
use starplane::domain::{DomainHandle, MailboxMetrics};
use starplane::{Answer, Catalog, Config, ConfigError, Gateway, Node, Overrides, Plan};
use starplane_pipeline::{Chore, Chunker, Tally, Terms};
use starplane_runtime::Host;
use starplane_store::{HostDisk, Quarantined, Record, Snapshot};
use std::time::{Duration, Instant};

/// A post by `user`, which SOCMINT takes.
pub fn post(id: impl ToString, user: &str, content: &str) -> Value {
    let mut post = message(&id.to_string(), content);
    post["data"]["user"] = user.into();
    post
}

/// An observation by `sensor`, which SIGINT takes.
pub fn observation(id: impl ToString, sensor: &str) -> Value {
    with(
        message(&id.to_string(), ""),
        json!({ "dtype": "observation", "data": { "observer_id": sensor } }),
    )
}

/// A document with some of its fields replaced.
pub fn with(mut document: Value, fields: Value) -> Value {
    document.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    document
}

/// Waits for something that must come about. The limit is only there so that a failure ends.
#[track_caller]
pub fn eventually(mut is_so: impl FnMut() -> bool) {
    let started = Instant::now();
    while !is_so() {
        assert!(started.elapsed() < Duration::from_secs(120), "it never came about");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// Whether this process runs the calling test alone. If not, it runs the test in one that does, so
/// that the test can count that process's threads and descriptors.
pub fn has_own_process() -> bool {
    if std::env::var_os("STARPLANE_ALONE").is_some() {
        return true;
    }
    let (name, mut command) =
        (std::thread::current(), std::process::Command::new(std::env::current_exe().unwrap()));
    let output = command
        .args(["--exact", name.name().unwrap(), "--nocapture"])
        .env("STARPLANE_ALONE", "1")
        .output();
    let ran = super::Ran::from(output.unwrap());
    assert!(ran.status == 0 && ran.out.contains("1 passed"), "{}{}", ran.out, ran.err);
    false
}

impl Folder {
    /// The plan of this configuration, as the file `starplane.toml` here, on `host`.
    pub fn plan_on(
        &self,
        host: &Host,
        catalog: &Catalog,
        config: &str,
    ) -> Result<Plan, ConfigError> {
        let config = Config::parse(catalog, &self.path("starplane.toml"), config)?;
        let (data_dir, listen) = (Some(self.path("starplane-data")), "127.0.0.1:0".parse().ok());
        Plan::link(&config, host, &Overrides { data_dir, listen, ..Overrides::default() })
    }

    pub fn start(self, catalog: &Catalog, config: &str) -> Rig {
        let plan =
            self.plan_on(&Host::detect(), catalog, config).unwrap_or_else(|it| panic!("{it}"));
        Rig { node: Node::start(plan).unwrap(), folder: self }
    }

    pub fn snapshot(&self) -> Snapshot {
        Snapshot::open(HostDisk::at(self.path("starplane-data"))).unwrap()
    }
}

pub struct Rig {
    pub node: Node,
    pub folder: Folder,
}

impl Rig {
    pub fn start(catalog: &Catalog, config: &str) -> Self {
        Folder::new().start(catalog, config)
    }

    /// A node with nothing added.
    pub fn plain(config: &str) -> Self {
        Self::start(&starplane::builder(), config)
    }

    pub fn stop(self) -> Folder {
        self.node.stop().unwrap();
        self.folder
    }

    /// Ends it as a crash would.
    pub fn abandon(self) -> Folder {
        self.folder
    }

    pub fn gateway(&self) -> &Gateway {
        self.node.gateway()
    }

    pub fn send(&self, documents: impl IntoIterator<Item = Value>) -> Answer {
        self.send_on(Terms::default(), documents)
    }

    pub fn send_on(&self, terms: Terms, documents: impl IntoIterator<Item = Value>) -> Answer {
        let chunk =
            Chunker::whole("test", super::ndjson(documents).into(), self.gateway().plan().limits);
        block_on(self.gateway().submit(chunk, terms)).unwrap()
    }

    pub fn delete(&self, id: &str) {
        let store = self.gateway().store();
        let mut batch = store.batch(Default::default(), Vec::new());
        batch.delete(id, 0);
        block_on(async { store.submit(batch.finish()).await.unwrap().await.unwrap() });
    }

    pub fn settle(&self) -> &Self {
        block_on(self.gateway().settle(u64::MAX)).unwrap();
        self
    }

    pub fn replay(&self, name: &str) -> Tally {
        block_on(self.gateway().do_chore(&Chore::Replay(name.into()), async |_| ())).unwrap()
    }

    pub fn domain(&self, name: &str) -> DomainHandle {
        block_on(self.gateway().domain(name)).unwrap()
    }

    pub fn mailbox(&self, name: &str) -> MailboxMetrics {
        block_on(self.domain(name).mailbox_metrics()).unwrap().remove(0)
    }

    /// What the first workflow of a domain remembers of a key.
    pub fn state(&self, domain: &str, key: &str) -> Value {
        let states = block_on(self.domain(domain).state(key)).unwrap().states;
        states.into_iter().next().map_or(Value::Null, |found| found.state)
    }

    /// The generation of every component whose path starts so.
    pub fn generations(&self, start: &str) -> Vec<u64> {
        let components = self.gateway().registry().components().iter();
        components.filter(|it| it.path().starts_with(start)).map(|it| it.generation()).collect()
    }

    /// The current documents of a dtype, once all is derived.
    pub fn stored(&self, dtype: &str) -> Vec<(Record, Value)> {
        let records = self.settle().folder.snapshot().documents().unwrap().map(Result::unwrap);
        let parse =
            |record: Record| (record.clone(), serde_json::from_slice(&record.body).unwrap());
        records.filter(|record| record.dtype() == dtype).map(parse).collect()
    }

    /// The URLs that the current relations point to, sorted.
    pub fn mentioned(&self) -> Vec<String> {
        let urls = self.stored("url");
        let url = |(_, relation): (Record, Value)| {
            let (_, url) =
                urls.iter().find(|(_, url)| url["_id"] == relation["data"]["object"]).unwrap();
            url["data"]["url"].as_str().unwrap().to_owned()
        };
        let mut mentioned: Vec<_> = self.stored("relation").into_iter().map(url).collect();
        mentioned.sort();
        mentioned
    }

    pub fn quarantined(&self) -> Vec<Quarantined> {
        self.settle().folder.snapshot().quarantined().unwrap().map(|held| held.unwrap().1).collect()
    }
}
