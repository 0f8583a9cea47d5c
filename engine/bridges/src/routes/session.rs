//! A route to a server that comes and goes: one session after another, for as long as it takes.

use super::post::{LAST_ANSWERS, Post};
use futures_lite::FutureExt;
use starplane_pipeline::transport::Count;
use starplane_runtime::Stopped;
use std::time::{Duration, Instant};
use tokio::time::sleep;

const PAUSE_MIN: Duration = Duration::from_millis(100);
const PAUSE_MAX: Duration = Duration::from_secs(3);
/// A node starts without a server that has not answered by now.
const START_WAIT: Duration = Duration::from_secs(5);
/// The part of a route that reports why its last session ended.
const SESSION: usize = 0;

/// What ends a session. Each says what went wrong, and holds no password.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Break {
    /// It may mend by itself.
    #[error("{0}")]
    Outage(String),
    /// An operator must mend it. A node that meets this as it starts does not start.
    #[error("{0}")]
    Mistake(String),
    /// The server asks to be left alone for this long.
    #[error("{0}; it is tried again in {1:.0?}")]
    Limit(String, Duration),
}

pub(crate) type Session<T = ()> = Result<T, Break>;

impl From<Stopped> for Break {
    fn from(stopped: Stopped) -> Self {
        Self::Outage(stopped.to_string())
    }
}

impl From<starplane_store::Error> for Break {
    fn from(error: starplane_store::Error) -> Self {
        Self::Outage(error.to_string())
    }
}

/// The first cause of an error. Those that wrap it may name a URL, with its password.
pub(crate) fn root(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root)
}

/// Runs `work` on this thread, with the timers and sockets that the servers' clients need.
pub(crate) fn drive<T>(work: impl Future<Output = T>) -> std::io::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(work);
    // A name server that does not answer must not hold up a stop.
    runtime.shutdown_background();
    Ok(result)
}

impl Post {
    /// Runs sessions until one ends well, which it does when the route is to stop.
    pub fn persist(&self, session: impl AsyncFn() -> Session) -> Result<(), String> {
        self.persist_within(PAUSE_MAX, session)
    }

    /// Like [`Post::persist`], with pauses that double up to `pause_max`.
    pub fn persist_within(
        &self,
        pause_max: Duration,
        session: impl AsyncFn() -> Session,
    ) -> Result<(), String> {
        drive(self.keep_up(pause_max, LAST_ANSWERS, session)).map_err(|error| error.to_string())?
    }

    /// Like [`Post::persist_within`], on a runtime that is running. At a stop, a session that is working
    /// has this much `grace`.
    pub async fn keep_up(
        &self,
        pause_max: Duration,
        grace: Duration,
        session: impl AsyncFn() -> Session,
    ) -> Result<(), String> {
        let sessions = async {
            let mut pause = PAUSE_MIN;
            while !self.is_stopping() {
                let began = Instant::now();
                let cause = match session().await {
                    Ok(()) => break,
                    Err(Break::Mistake(cause)) if !self.has_started.get() => return Err(cause),
                    Err(cause) => cause,
                };
                self.interrupted(&cause.to_string());
                pause =
                    if began.elapsed() > pause_max { PAUSE_MIN } else { pause_max.min(2 * pause) };
                let asked = if let Break::Limit(_, wait) = cause { wait } else { Duration::ZERO };
                sleep(pause.max(asked)).or(self.stopping()).await;
            }
            Ok(())
        };
        let late = async {
            sleep(START_WAIT).or(self.stopping()).await;
            if !self.has_started.get() {
                self.interrupted(&format!("awaits an answer from {}", self.plan().addresses[0]));
            }
            self.stopping().await;
            if self.troubles.borrow().is_empty() {
                sleep(grace).await;
            }
            Ok(())
        };
        sessions.or(late).await
    }

    /// Says that whatever ended the last session is over.
    pub fn working(&self) {
        self.ready();
        self.hindered(SESSION, None);
    }

    /// Like [`Post::report`], and logs each change.
    pub fn hindered(&self, part: usize, cause: Option<&str>) {
        if self.troubles.borrow().get(&part).map(String::as_str) != cause {
            tracing::warn!(
                "{}: {}",
                self.plan().path(),
                cause.unwrap_or("goes on").replace(char::is_control, " ")
            );
            self.report(part, cause);
        }
    }

    fn interrupted(&self, cause: &str) {
        let meter = &self.transport.meter;
        self.count(
            Count::Disconnections,
            meter.get(Count::Connections) - meter.get(Count::Disconnections),
        );
        self.troubles.borrow_mut().retain(|&part, _| part == SESSION);
        self.hindered(SESSION, Some(cause));
        self.ready();
    }
}
