//! Seeded runs against a plain model, with failing disks and power cuts.

use super::*;
use fastrand::Rng;
use std::collections::BTreeMap;

/// For each ID, its version and, unless it is deleted, its title.
#[derive(Clone, Default)]
struct Model(BTreeMap<String, (u64, Option<String>)>);

impl Model {
    /// Makes a random step, and takes it.
    fn step(&mut self, rng: &mut Rng) -> (Step, Outcome) {
        let (id, version) = (format!("id{}", rng.u8(..30)), rng.u64(1..4));
        let title = (rng.u8(..8) > 0).then(|| ["x", "y"][usize::from(rng.u8(..4) == 0)].to_owned());
        let step = title
            .as_ref()
            .map_or(Step::Delete(id.clone(), version), |title| ingest(&id, version, title));
        let (outcome, new_version) = match (self.0.get(&id), &title) {
            (None, _) => (Outcome::Accepted, version),
            (Some(&(stored, None)), _) if version > stored => (Outcome::Accepted, version),
            (Some(&(stored, Some(_))), None) => (Outcome::Updated, version.max(stored)),
            (Some(&(stored, Some(_))), _) if version > stored => (Outcome::Updated, version),
            (Some((stored, other @ Some(_))), _) if version == *stored && *other != title => {
                return (step, Outcome::Conflict);
            }
            _ => return (step, Outcome::Duplicate),
        };
        self.0.insert(id, (new_version, title));
        (step, outcome)
    }

    fn documents(&self) -> Vec<String> {
        let current = |(id, (version, title)): (&String, &(u64, Option<String>))| {
            Some(document(id, *version, title.as_ref()?))
        };
        let mut all: Vec<_> = self.0.iter().filter_map(current).collect();
        all.sort();
        all
    }

    fn is_stored_in(&self, disk: &MemoryDisk) -> bool {
        let snapshot = Snapshot::open(disk.shared()).unwrap();
        let stored = |number| {
            let record = snapshot.get(&format!("id{number}")).unwrap()?;
            Some(String::from_utf8(record.label.fields.version.of(&record.body).into()).unwrap())
        };
        let modelled = |number| Some(self.0.get(&format!("id{number}"))?.0.to_string());
        documents(disk).unwrap() == self.documents()
            && (0..30).all(|number| stored(number) == modelled(number))
    }
}

/// Runs batches without waiting between them. Returns the model after each, from the last that was
/// answered on.
fn run(rig: &Rig, mut model: Model, rng: &mut Rng) -> Vec<Model> {
    let (mut states, mut sent) = (vec![model.clone()], Vec::new());
    for _ in 0..rng.usize(1..8) {
        let (steps, expected): (Vec<_>, Vec<_>) =
            (0..rng.usize(1..10)).map(|_| model.step(rng)).unzip();
        let Ok(ticket) = rig.submit(&steps) else { break };
        sent.push((ticket, expected));
        states.push(model.clone());
    }
    for (ticket, expected) in sent {
        let Ok(receipt) = rig.receipt(ticket) else { break };
        assert_eq!(receipt.outcomes, expected);
        states.remove(0);
    }
    states
}

#[test]
fn whatever_fails_the_store_holds_a_prefix_that_includes_all_it_answered() {
    let mut failures = 0;
    for seed in 0..40 {
        let (mut rng, mut disk, mut model) =
            (Rng::with_seed(seed), MemoryDisk::default(), Model::default());
        for _ in 0..6 {
            disk.fail_after(rng.bool().then(|| rng.usize(..40)));
            let mut states = vec![model.clone()];
            if let Ok(rig) = Rig::open(&disk, rng.usize(1..4)) {
                states = run(&rig, model, &mut rng);
                if rng.bool() {
                    assert_eq!(rig.close().is_err(), disk.has_failed(), "seed {seed}");
                }
            }
            failures += usize::from(disk.has_failed());
            disk = disk.after_power_cut(&mut rng);
            let recovered = disk.copy();
            Rig::open(&recovered, 1).unwrap().close().unwrap();
            let found = Snapshot::open(recovered.shared()).unwrap().verify(drop).unwrap();
            assert_eq!(
                (found.lost, found.mendable, found.uncommitted_bytes),
                (vec![], vec![], 0),
                "seed {seed}"
            );
            model =
                states.into_iter().find(|state| state.is_stored_in(&recovered)).expect("a prefix");
            // Half of the time, the next run must recover by itself.
            if rng.bool() {
                disk = recovered;
            }
        }
    }
    assert!(failures > 30, "only {failures} runs met a failure");
}

#[test]
fn after_a_failed_sync_the_store_takes_no_more_writes() {
    let disk = MemoryDisk::default();
    let rig = Rig::open(&disk, 2).unwrap();
    rig.apply(&[ingest("a", 1, "x")]);
    // A write is two changes, and its sync is the third.
    disk.fail_after(Some(2));
    assert!(rig.receipt(rig.submit(&[ingest("b", 1, "x")]).unwrap()).is_err());
    disk.fail_after(None);
    assert!(rig.submit(&[ingest("c", 1, "x")]).and_then(|ticket| rig.receipt(ticket)).is_err());
    assert!(rig.close().unwrap_err().to_string().starts_with("cannot sync log/"));
    assert_eq!(documents(&disk).unwrap(), [document("a", 1, "x")]);
}
