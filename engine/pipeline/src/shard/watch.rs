//! Showing a monitor the documents of other actors.

use super::crew::Crew;
use super::job::{Job, Want};
use super::pass::{Licence, Pass, lost};
use super::worker::Scene;
use starplane_runtime::Slot;
use starplane_runtime::supervision::Fault;
use starplane_store::Frame;

impl Pass {
    /// Has its monitor inspect what that notices in a frame, unless it has been deleted since.
    pub(super) async fn watch(
        &mut self,
        frame: &Frame,
        scene: &Scene<'_>,
        licence: &Licence,
    ) -> Result<(), Fault> {
        let (shared, Crew::Here(worker)) = (self.shared.clone(), &mut self.crew) else {
            unreachable!("a monitor is never remote")
        };
        let noticed = worker.machines[0].table.notice(frame);
        let names = noticed.iter().map(|&at| frame.record(at).name).collect();
        let deleted = shared.store.deleted(names).await.map_err(lost)?;
        for logged in noticed.into_iter().map(|at| frame.record(at)) {
            let Crew::Here(worker) = &mut self.crew else { unreachable!("it was here") };
            if deleted.binary_search(&logged.name).is_ok() {
                continue;
            }
            let restricted = shared.plan.is_restricted(
                logged.label.restricted,
                &logged.dataset(),
                &logged.dtype(),
            );
            let job = Job {
                address: logged.address,
                trace: logged.label.cause().unwrap_or(logged.address).get(),
                kind: logged.label.kind,
                want: Want::Everything,
                replaces: logged.replaces.is_some(),
                key: logged.id_token(),
                digest: 0,
                slot: Slot::of_hash(0),
                version: logged.version(),
                body: logged.body,
                fresh: None,
                previous: None,
                restricted,
            };
            worker.inspect(scene, &job, shared.store.clock().unix_ms() / 1000)?;
            if self.crew.is_full() {
                self.flush(licence).await?;
            }
            if self.slice.is_spent() {
                self.pause().await?;
            }
        }
        Ok(())
    }
}
