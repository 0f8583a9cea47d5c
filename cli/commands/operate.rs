//! `start`, `stop`, `restart`, `state` and `tail`.

use crate::Status;
use crate::arguments::Filter;
use crate::output::{complain, json_line, stdout};
use crate::site::Site;
use anyhow::bail;
use futures_lite::future::block_on;
use starplane_codec::quote;
use starplane_pipeline::Overrides;
use starplane_pipeline::domain::{Call, Port, Request};
use starplane_runtime::supervision::State;
use std::io::{BufRead, Write};
use std::time::Instant;

pub fn operate(site: &Site, name: &str, request: Request) -> anyhow::Result<Status> {
    let call = Call { name: name.into(), generation: None, request };
    let (health, mut out) = (block_on(site.running_node()?.call(call))?.into_health()?, stdout());
    writeln!(out, "{} is {}, at generation {}", health.path, health.state, health.generation)?;
    out.flush()?;
    if health.state == State::Degraded {
        health.health_reasons.iter().for_each(|reason| complain("warning", reason));
    }
    Ok(Status::Done)
}

pub fn state(site: &Site, name: &str, key: &str) -> anyhow::Result<Status> {
    let call = |waits| Call {
        name: name.into(),
        generation: None,
        request: Request::State { key: key.into(), waits },
    };
    let reply = match site.node()? {
        Some(node) => block_on(node.call(call(false))),
        None => {
            let site = site.as_remembered();
            site.snapshot()?;
            let engine =
                site.start(site.plan(Overrides { is_batch: true, ..Overrides::default() })?)?;
            let reply = engine.wait(async { Ok(engine.gateway().settle(u64::MAX).await.ok()) });
            let reply = reply.and_then(|_| engine.wait(engine.gateway().call(call(true))));
            engine.stop(Instant::now())?;
            reply
        }
    };
    let (found, mut out) = (reply?.into_states()?, stdout());
    starplane_pipeline::Audit::at(&site.directory).states_read(
        &starplane_pipeline::Audit::owner(),
        name,
        &found,
    )?;
    found.states.iter().try_for_each(|state| json_line(&mut out, state))?;
    out.flush()?;
    if found.behind {
        complain("warning", format_args!("{name} has yet to handle some of what is stored"));
    }
    if found.states.is_empty() {
        complain(
            "error",
            format_args!(
                "{name} remembers nothing of {}; `starplane check` shows its workflows and keys",
                quote(key)
            ),
        );
        return Ok(Status::Refused);
    }
    Ok(Status::Done)
}

pub fn tail(
    site: &Site,
    filter: &Filter,
    domains: &[String],
    events: bool,
) -> anyhow::Result<Status> {
    let fields =
        [("dtype", &filter.dtypes[..]), ("dataset", &filter.datasets), ("domain", domains)];
    let pairs: Vec<_> = fields
        .iter()
        .flat_map(|&(field, values)| values.iter().map(move |it| (field, &**it)))
        .collect();
    let (node, mut out) = (site.running_node()?, stdout());
    let mut lines = if events { node.events(&pairs) } else { node.tail(&pairs) }?;
    loop {
        let length = match lines.fill_buf() {
            Ok([]) => return Ok(Status::Done),
            Ok(bytes) => out.write_all(bytes).and_then(|()| out.flush()).map(|()| bytes.len())?,
            Err(_) => bail!("the node ended without a word"),
        };
        lines.consume(length);
    }
}
