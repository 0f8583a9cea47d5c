//! Where the shared services are asked: in the node that has the directory, or else in an engine of our own.

use crate::output::complain;
use crate::site::Site;
use anyhow::Context;
use indicatif::HumanBytes;
use serde::de::DeserializeOwned;
use serde_json::Value;
use starplane_bridges::services::{Asked, Question, Services};
use starplane_bridges::{Client, Routes, Station};
use starplane_pipeline::transport::Service;
use starplane_pipeline::{Gateway, Grant, Overrides};
use starplane_services::attachments::Label;
use std::fs::File;
use std::time::Duration;

/// A command says that it is waiting if a service is this far behind.
const BEHIND_BYTES_QUIET: u64 = 64 << 20;

pub enum Counter<'a> {
    Node(Client),
    Own(&'a Gateway),
}

impl Counter<'_> {
    /// Gives `work` a counter, behind which these services run.
    pub fn open<T>(
        site: &Site,
        services: &[Service],
        work: impl FnOnce(&Counter) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        if let Some(node) = site.node()? {
            return work(&Counter::Node(node));
        }
        let engine =
            site.start(site.plan(Overrides { is_batch: true, ..Overrides::default() })?)?;
        let (gateway, mut transports) = (engine.gateway(), engine.gateway().transports().to_vec());
        let is_needed = |own| {
            services.contains(&own)
                || own == Service::Search && services.contains(&Service::Resolution)
        };
        transports.retain(|it| it.plan.shared.is_some_and(is_needed));
        let (station, cores) = (Station::Node(gateway.clone()), &gateway.plan().cores);
        let routes =
            Routes::start(engine.runtime(), &transports, station, &cores.pins(&cores.services));
        let result = routes.map_err(anyhow::Error::from).and_then(|routes| {
            let result = work(&Counter::Own(gateway));
            routes.stop(engine.runtime());
            result
        });
        engine.finish()?;
        result
    }

    pub fn ask<T: DeserializeOwned>(
        &self,
        question: Question,
        wait_ms: Option<u32>,
    ) -> anyhow::Result<T> {
        if wait_ms.is_none() && !question.needs().is_empty() {
            let lags: Vec<Value> = self.ask(
                Question::CatchUp { services: question.needs().into(), rebuilds: false },
                Some(0),
            )?;
            if let Some(behind @ BEHIND_BYTES_QUIET..) =
                lags.iter().filter_map(|it| it["behind_bytes"].as_u64()).max()
            {
                complain(
                    "note",
                    format_args!(
                        "catching up with {} of the log; --wait-ms sets a limit",
                        HumanBytes(behind)
                    ),
                );
            }
        }
        let asked =
            Asked { question, patience: wait_ms.map(|it| Duration::from_millis(it.into())) };
        let answer = match self {
            Self::Node(node) => node.ask(&asked)?,
            Self::Own(gateway) => Services(gateway)
                .block_on(Services(gateway).ask(&Grant::administrator("owner"), &asked))?,
        };
        serde_json::from_str(answer.get()).context("the answer cannot be read")
    }

    pub fn attach(&self, label: &Label, file: File) -> anyhow::Result<Value> {
        Ok(match self {
            Self::Node(node) => node.attach(label, file)?,
            Self::Own(gateway) => Services(gateway).block_on(Services(gateway).attach(
                &Grant::administrator("owner").into(),
                label,
                file,
            ))?,
        })
    }
}
