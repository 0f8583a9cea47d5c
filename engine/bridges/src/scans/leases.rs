//! Who may run now: one run for each tool and target, within each tool's and each program's limits.
//!
//! All of this is on one thread. So a lease that is looked at and found to hold still holds for
//! whatever is done before the next wait.

use starplane_domains::bbp::{Program, Target, Tool};
use starplane_pipeline::transport::ToolPlan;
use starplane_runtime::Watermark;
use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet, VecDeque};
use std::rc::Rc;
use std::time::{Duration, Instant};

const MINUTE: Duration = Duration::from_secs(60);

/// What a lease lets its holder do.
pub(super) struct Terms {
    pub token: u64,
    /// Which of its tool's workers it is.
    pub worker: usize,
    pub program: String,
    pub dataset: String,
    pub tool: Tool,
    pub target: Target,
    pub arguments: Vec<String>,
    /// Raised when it is taken away.
    pub revoked: Watermark,
}

#[derive(Default)]
pub(super) struct Leases {
    held: RefCell<Vec<Rc<Terms>>>,
    /// The runs that are being handled, by program and ID.
    turns: RefCell<HashSet<(String, String)>>,
    /// When each program's runs of the last minute began.
    starts: RefCell<HashMap<String, VecDeque<Instant>>>,
    last_token: Cell<u64>,
    /// Raised when anything is given up.
    pub changes: Watermark,
}

pub(super) struct Lease<'a>(&'a Leases, pub Rc<Terms>);
pub(super) struct Turn<'a>(&'a Leases, (String, String));

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        self.0.held.borrow_mut().retain(|it| it.token != self.1.token);
        self.0.changes.bump();
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.0.turns.borrow_mut().remove(&self.1);
        self.0.changes.bump();
    }
}

impl Leases {
    /// Its tokens are above those of any earlier `epoch`.
    pub fn new(epoch: u64) -> Self {
        Self { last_token: (epoch << 32).into(), ..Self::default() }
    }

    /// Waits until no other copy of a run is being handled.
    pub async fn turn(&self, program: &str, run_id: &str) -> Turn<'_> {
        let key = (program.to_owned(), run_id.to_owned());
        self.changes.until(|| self.turns.borrow_mut().insert(key.clone()).then_some(())).await;
        Turn(self, key)
    }

    /// A lease, or else the time at which the program's rate allows one, if that is all it lacks.
    pub fn acquire(
        &self,
        program: &Program,
        dataset: &str,
        (tool, plan): (Tool, &ToolPlan),
        target: &Target,
    ) -> Result<Lease<'_>, Option<Instant>> {
        let (name, mut held, mut starts) =
            (&program.plan.name, self.held.borrow_mut(), self.starts.borrow_mut());
        let is_free =
            |&worker: &usize| !held.iter().any(|it| (it.tool, it.worker) == (tool, worker));
        let (worker, own) = ((0..plan.workers).find(is_free).ok_or(None)?, || {
            held.iter().filter(|it| it.program == *name)
        });
        if own().count() >= program.plan.runs_max
            || own().any(|it| it.tool == tool && it.target == *target)
        {
            return Err(None);
        }
        let (starts, now) = (starts.entry(name.clone()).or_default(), Instant::now());
        starts.drain(..starts.partition_point(|&it| now - it >= MINUTE));
        if starts.len() >= program.plan.runs_per_minute {
            return Err(Some(starts[0] + MINUTE));
        }
        starts.push_back(now);
        self.last_token.update(|it| it + 1);
        let terms = Rc::new(Terms {
            token: self.last_token.get(),
            program: name.clone(),
            dataset: dataset.into(),
            arguments: tool.arguments(plan, target, program),
            target: target.clone(),
            revoked: Watermark::default(),
            worker,
            tool,
        });
        held.push(terms.clone());
        Ok(Lease(self, terms))
    }

    /// Waits until none is held.
    pub async fn idle(&self) {
        self.changes.until(|| self.held.borrow().is_empty().then_some(())).await;
    }

    /// Takes away each lease that no longer `stands`.
    pub fn review(&self, stands: impl Fn(&Terms) -> bool) {
        self.held.borrow().iter().filter(|it| !stands(it)).for_each(|it| it.revoked.raise(1));
        self.changes.bump();
    }
}
