//! What an operator may ask of the route `scans`.

use super::{ProgramPlan, ScanPlan};
use crate::{EngineError, Gateway};
use futures_lite::FutureExt;
use starplane_runtime::mailbox::{self, Receiver, Sender};
use starplane_runtime::{Stopped, lock, oneshot};
use std::sync::Mutex;

const WAITING_MAX: usize = 64;

/// Something for the route to do.
pub enum Errand {
    /// Do again what this actor was asked to by this document.
    Rerun(String, Vec<u8>),
    /// Put these programs in place of its own.
    Reload(Vec<ProgramPlan>),
}

/// An errand, and the way to say why it failed.
type Asked = (Errand, oneshot::Sender<Result<(), String>>);

pub(crate) struct Errands {
    /// They outlast the route's thread, so that a restart cannot bring back a scope that was replaced.
    programs: Mutex<Vec<ProgramPlan>>,
    queue: (Sender<Asked>, Receiver<Asked>),
}

impl Errands {
    pub fn new(programs: &[ProgramPlan]) -> Self {
        Self { programs: programs.to_vec().into(), queue: mailbox::bounded(WAITING_MAX) }
    }
}

impl Gateway {
    /// The programs, as they now are.
    pub fn programs(&self) -> Vec<ProgramPlan> {
        lock(&self.errands.programs).clone()
    }

    /// The next errand. Only the route takes them.
    pub async fn next_errand(&self) -> Option<Asked> {
        self.errands.queue.1.recv().await
    }

    /// Has the route do an errand, and says how that went. With no route, it gives nothing.
    pub(crate) async fn ask_scans(
        &self,
        errand: Errand,
    ) -> Result<Option<Result<(), String>>, Stopped> {
        let route = self.transports().iter().find(|it| it.plan.name == ScanPlan::ROUTE);
        if route.and_then(|it| it.component.get()).is_none_or(|it| it.halted().is_some()) {
            return Ok(None);
        }
        let (answer, answered) = oneshot::channel();
        self.errands.queue.0.send((errand, answer)).await?;
        let failed = async {
            self.failed().await;
            Err(Stopped)
        };
        async { Ok(Some(answered.await?)) }.or(failed).await
    }

    /// Replaces the programs. Runs that are now outside their scopes are stopped.
    pub async fn reload_programs(&self, programs: Vec<ProgramPlan>) -> Result<(), EngineError> {
        self.ask_scans(Errand::Reload(programs.clone()))
            .await?
            .transpose()
            .map_err(EngineError::Impossible)?;
        *lock(&self.errands.programs) = programs.clone();
        Ok(self.audit().scopes(&programs)?)
    }
}
