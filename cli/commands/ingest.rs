//! `ingest` and `validate`: one thread reads, and this one reports the answers.

use crate::Status;
use crate::arguments::{Checking, EngineOptions, Format, Input};
use crate::inputs::Inputs;
use crate::output::complain;
use crate::report::Report;
use futures_lite::future::block_on;
use indicatif::HumanBytes;
use signal_hook::consts::{SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;
use starplane_pipeline::{Checker, Engine, Source};
use starplane_store::{Intent, TornTail};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, mpsc};
use std::thread;

pub fn validate(input: &Input, checking: &Checking) -> anyhow::Result<Status> {
    let Format::Starintel = input.format;
    let inputs = Inputs::find(&input.paths)?;
    let checker = Checker::start(&checking.plan(), checking.cores().data.len())?;
    let mut report = Report::new(input.json, inputs.total_bytes);
    let bar = report.bar.clone();
    let read = thread::scope(|scope| {
        let reader = scope.spawn(|| {
            let status =
                inputs.feed(checking.limits(), &bar, |chunk| block_on(checker.send(chunk)));
            checker.close();
            status
        });
        block_on(checker.answer(|answer| report.take(&answer)));
        reader.join().unwrap_or(Status::Failed)
    });
    Ok(report.finish_validate()?.max(read))
}

pub fn ingest(input: &Input, options: &EngineOptions) -> anyhow::Result<Status> {
    let Format::Starintel = input.format;
    let inputs = Inputs::find(&input.paths)?;
    let mut report = Report::new(input.json, inputs.total_bytes);
    let engine = start_engine(options)?;
    let (source, answers) = engine.source(Intent::Ingest);
    close_on_signal(source.clone())?;

    // The reader is not waited for: after a signal or a failure, it may be stuck on a silent pipe.
    let (finished, read) = mpsc::sync_channel(1);
    let (limits, bar, source) = (options.checking.limits(), report.bar.clone(), Closing(source));
    thread::Builder::new().name("reader".into()).spawn(move || {
        finished.send(inputs.feed(limits, &bar, |chunk| block_on(source.0.send(chunk))))
    })?;
    while let Ok(Some(answer)) = engine.wait(answers.next()) {
        report.take(&answer);
    }
    let derivation = engine.stop().inspect_err(|_| report.bar.finish_and_clear())?;
    Ok(report.finish_ingest(derivation)?.max(read.try_recv().unwrap_or(Status::Failed)))
}

pub fn start_engine(options: &EngineOptions) -> anyhow::Result<Engine> {
    // With a handler, passing a limit on file size is an error like a full disk, and not death.
    signal_hook::flag::register(SIGXFSZ, Arc::new(AtomicBool::new(false)))?;
    let engine = Engine::start(options.checking.plan(), options.settings())?;
    if let Some(TornTail { folder, bytes }) = &engine.torn_tail {
        let (bytes, folder) = (HumanBytes(*bytes), folder.display());
        complain(
            "warning",
            format_args!(
                "the last run stopped in mid-write, and left a torn tail of {bytes} that was never \
                 acknowledged. It is set aside in {folder}, and may be deleted; ingest that run's \
                 input again"
            ),
        );
    }
    Ok(engine)
}

/// Ends a source when it is dropped, whatever other clones there are.
struct Closing(Source);

impl Drop for Closing {
    fn drop(&mut self) {
        self.0.close();
    }
}

/// The first signal stops the reading, and lets what was read finish. The second stops at once.
fn close_on_signal(source: Source) -> std::io::Result<()> {
    let mut signals = Signals::new([SIGINT, SIGTERM])?;
    let watch = move || {
        let mut signals = signals.forever();
        signals.next()?;
        complain(
            "error",
            "interrupted; finishing what was read. Run the command again for the rest",
        );
        source.close();
        signal_hook::low_level::emulate_default_handler(signals.next()?).ok()
    };
    thread::Builder::new().name("signals".into()).spawn(watch).map(drop)
}
