//! `ingest` and `validate`: one thread reads, and this one reports the answers.

use crate::Status;
use crate::arguments::{EngineOptions, Input};
use crate::inputs::Inputs;
use crate::output::complain;
use crate::report::Report;
use crate::site::Site;
use anyhow::anyhow;
use futures_lite::future::block_on;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use starplane_bridges::Upload;
use starplane_codec::{Chunk, Limits};
use starplane_pipeline::{Catalog, Checker, Plan, Reading, Source, Terms, Timing};
use starplane_runtime::{Stopped, confine};
use std::sync::mpsc;
use std::thread;

fn inputs(catalog: &Catalog, input: &Input, reading: &Reading) -> anyhow::Result<Inputs> {
    let decoding =
        catalog.decoding(reading, Timing::Capture).map_err(|problem| anyhow!(problem))?;
    Inputs::find(&input.paths, catalog, decoding)
}

pub fn validate(plan: &Plan, input: &Input) -> anyhow::Result<Status> {
    // Nothing is stored, so any start will do.
    let timeless = Reading { start: input.start.clone().or(Some("0".into())), ..input.reading() };
    let is_stream = plan.catalog().decoding(&timeless, Timing::Capture).is_ok();
    let inputs =
        inputs(plan.catalog(), input, &if is_stream { timeless } else { input.reading() })?;
    let checker = Checker::start(plan, inputs.decoding.clone())?;
    let mut report = Report::new(input.json, inputs.total_bytes);
    let bar = report.bar.clone();
    let read = thread::scope(|scope| {
        let reader = scope.spawn(|| {
            let status = inputs.feed(plan.limits, &bar, |chunk| checker.send(chunk));
            checker.close();
            status
        });
        block_on(checker.answer(|answer| report.take(&answer)));
        reader.join().unwrap_or(Status::Failed)
    });
    Ok(report.finish_validate()?.max(read))
}

pub fn ingest(site: &Site, input: &Input, options: &EngineOptions) -> anyhow::Result<Status> {
    let inputs = inputs(site.catalog, input, &input.reading())?;
    let mut report = Report::new(input.json, inputs.total_bytes);
    let (read, derivation) = if let Some(node) = site.node_for(options)? {
        let (upload, progress) = node.ingest(&input.reading())?;
        let limits = Limits { bytes_max: node.hello.document_bytes_max, ..Limits::default() };
        (
            start_reading(inputs, limits, &report, Sink::Node(upload))?,
            report.follow(progress).map(|it| it.derivation),
        )
    } else {
        let plan = site.plan(options.overrides())?;
        let (terms, limits) = (
            Terms { decoding: inputs.decoding.clone(), waits: true, ..Terms::default() },
            plan.limits,
        );
        confine(&plan.cores.pins(&plan.cores.bridges))?;
        let engine = site.start(plan)?;
        let (source, answers) = engine.gateway().source(terms);
        let read = start_reading(inputs, limits, &report, Sink::Engine(source))?;
        let answered = engine.wait(async {
            while let Some(answer) = answers.next().await? {
                report.take(&answer);
            }
            Ok::<_, Stopped>(())
        });
        (
            read,
            engine
                .finish()
                .and_then(|derivation| Ok(answered.map(|()| derivation)?))
                .map_err(Into::into),
        )
    };
    let derivation = derivation.inspect_err(|_| report.bar.finish_and_clear())?;
    Ok(report.finish_ingest(derivation)?.max(read.try_recv().unwrap_or(Status::Failed)))
}

/// Where chunks go. Dropping any clone ends the stream.
#[derive(Clone)]
enum Sink {
    Engine(Source),
    Node(Upload),
}

impl Sink {
    fn send(&self, chunk: Chunk) -> Result<(), Stopped> {
        match self {
            Self::Engine(source) => block_on(source.send(chunk)),
            Self::Node(upload) => block_on(upload.send(chunk)),
        }
    }
}

impl Drop for Sink {
    fn drop(&mut self) {
        match self {
            Self::Engine(source) => source.close(),
            Self::Node(upload) => upload.close(),
        }
    }
}

/// The reader is not waited for: after a signal or a failure, it may be stuck on a silent pipe. If
/// it does finish, it says how before it ends the stream.
fn start_reading(
    inputs: Inputs,
    limits: Limits,
    report: &Report,
    sink: Sink,
) -> std::io::Result<mpsc::Receiver<Status>> {
    close_on_signal(sink.clone())?;
    let ((finished, read), bar) = (mpsc::sync_channel(1), report.bar.clone());
    let feed = move || finished.send(inputs.feed(limits, &bar, |chunk| sink.send(chunk)));
    thread::Builder::new().name("reader".into()).spawn(feed).map(|_| read)
}

/// The first signal stops the reading, and lets what was read finish. The second stops at once.
fn close_on_signal(sink: Sink) -> std::io::Result<()> {
    let mut signals = Signals::new([SIGINT, SIGTERM])?;
    let watch = move || {
        let mut signals = signals.forever();
        signals.next()?;
        complain(
            "error",
            "interrupted; finishing what was read. Run the command again for the rest",
        );
        drop(sink);
        signal_hook::low_level::emulate_default_handler(signals.next()?).ok()
    };
    thread::Builder::new().name("signals".into()).spawn(watch).map(drop)
}
