//! How a process that runs until it is told to stop is told.

use crate::output::complain;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use starplane_runtime::Watermark;

/// Rises to 1 at the first SIGTERM or SIGINT. The second ends the process, which is safe too.
pub fn watch_signals() -> std::io::Result<Watermark> {
    let (mut signals, signalled) = (Signals::new([SIGHUP, SIGINT, SIGTERM])?, Watermark::default());
    let raised = signalled.clone();
    let watch = move || {
        for signal in signals.forever() {
            if signal == SIGHUP {
                complain("note", "SIGHUP does nothing; restart to read the configuration again");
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
