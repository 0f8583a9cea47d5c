//! One function for each command.

mod audit;
mod bounty;
mod chores;
mod doctor;
mod host;
mod ingest;
mod inquire;
pub mod intelligence;
mod keys;
mod operate;
mod quarantine;
mod read;
mod run;
pub mod services;
mod status;
mod verify;

use crate::Status;
use crate::arguments::{Command, Data, EngineOptions, KeyCommand, QuarantineCommand};
use crate::site::Site;
use starplane_pipeline::Catalog;
use starplane_pipeline::domain::Request;

pub fn run(command: Command, catalog: &Catalog) -> anyhow::Result<Status> {
    let site = |data| Site::find(catalog, data);
    match &command {
        Command::Ingest { input, engine } => ingest::ingest(&site(&engine.data)?, input, engine),
        Command::Validate { input, checking, config } => {
            // No directory is looked at, so none can remember a configuration.
            let data = Data { directory: Some("/dev/null".into()), config: config.clone() };
            ingest::validate(&Site::find(catalog, &data)?.plan(checking.overrides())?, input)
        }
        Command::Run { engine, listen } => run::run(&site(&engine.data)?, engine, *listen),
        Command::Bbpd { config, data, listen } => {
            let data = Data { directory: data.clone(), config: Some(config.clone()) };
            let options =
                EngineOptions { data, checking: Default::default(), max_quarantine_size: None };
            let site = Site::find(catalog, &options.data)?;
            anyhow::ensure!(
                site.is_bbpd(),
                "{} lacks star-bbpd's `[service]` and `[documents]`; for a node's own configuration, use `starplane run`",
                config.display()
            );
            run::run(&site, &options, *listen)
        }
        Command::Scope { data, program, targets, tool, json } => {
            bounty::scope(&site(data)?, program.as_deref(), (tool, targets), *json)
        }
        Command::Reload { data } => bounty::reload(&site(data)?),
        Command::Runs { data, json } => bounty::runs(&site(data)?, *json),
        Command::Finding { command, asking } => {
            bounty::finding(&Site::find(catalog, &asking.data())?, command, asking.json)
        }
        Command::Intelligence(command) => intelligence::run(command, catalog),
        Command::Services(command) => services::run(command, catalog),
        Command::Audit { data } => audit::print(&site(data)?),
        Command::Warden { cpus, command } => {
            starplane_runtime::confine(cpus)?;
            std::process::exit(starplane_bridges::scans::warden(&command[0], &command[1..])?.into())
        }
        Command::Host { config: Some(config), .. } => host::host(catalog, config),
        Command::Host { child, .. } => host::child(catalog, child),
        Command::Keygen { file } => keys::generate(file),
        Command::Check { engine, graphviz } => run::check(&site(&engine.data)?, engine, *graphviz),
        Command::Status { data, name, json } => {
            status::status(&site(data)?, name.as_deref(), *json)
        }
        Command::Start(named) => operate::operate(&site(&named.data)?, &named.name, Request::Start),
        Command::Stop(named) => operate::operate(&site(&named.data)?, &named.name, Request::Stop),
        Command::Restart(named) => {
            operate::operate(&site(&named.data)?, &named.name, Request::Restart)
        }
        Command::State { named, key } => operate::state(&site(&named.data)?, &named.name, key),
        Command::Tail { data, filter, domains, events } => {
            operate::tail(&site(data)?, filter, domains, *events)
        }
        Command::Replay { engine, name, json } => {
            chores::replay(&site(&engine.data)?, engine, name, *json)
        }
        Command::Import { engine, url, json } => {
            chores::import(&site(&engine.data)?, engine, url.as_deref(), *json)
        }
        Command::Key(KeyCommand::Create { data, name, scopes, datasets }) => {
            keys::create(&site(data)?, name, scopes, datasets)
        }
        Command::Key(KeyCommand::List { data, json }) => keys::list(&site(data)?, *json),
        Command::Key(KeyCommand::Revoke { data, name }) => keys::revoke(&site(data)?, name),
        Command::Export { data, filter } => read::export(&site(data)?, filter),
        Command::Get { data, ids } => read::get(&site(data)?, ids),
        Command::Quarantine(QuarantineCommand::List { data, json }) => {
            quarantine::list(&site(data)?, *json)
        }
        Command::Quarantine(QuarantineCommand::Replay { engine, json }) => {
            chores::retry(&site(&engine.data)?, engine, *json)
        }
        Command::Quarantine(QuarantineCommand::Discard { engine, error }) => {
            chores::discard(&site(&engine.data)?, engine, error.clone())
        }
        Command::Verify { data, json } => verify::verify(&site(data)?, *json),
        Command::Schema => read::schema(),
        Command::Doctor { data } => doctor::doctor(&site(data)?),
    }
}
