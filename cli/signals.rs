//! How a process that runs until it is told to stop is told.

use crate::output::complain;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use starplane_runtime::Watermark;

/// What a process has been told.
#[derive(Clone, Default)]
pub struct Signalled {
    /// Rises to 1 at the first SIGTERM or SIGINT. The second ends the process, which is safe too.
    pub stop: Watermark,
    /// Rises at each SIGHUP.
    pub reload: Watermark,
}

pub fn watch_signals() -> std::io::Result<Signalled> {
    let (mut signals, signalled) = (Signals::new([SIGHUP, SIGINT, SIGTERM])?, Signalled::default());
    let Signalled { stop: raised, reload } = signalled.clone();
    let watch = move || {
        for signal in signals.forever() {
            if signal == SIGHUP {
                reload.bump();
            } else if raised.get() == 0 {
                complain("note", "draining; a second signal stops at once");
                raised.raise(1);
            } else {
                let _ = signal_hook::low_level::emulate_default_handler(signal);
            }
        }
    };
    std::thread::Builder::new().name("signals".into()).spawn(watch).map(|_| signalled)
}
