//! What a running store offers its readers: cursors, frames, documents, fences and keyed state.

use super::*;
use futures_lite::future::block_on;
use starplane_runtime::Slot;
use starplane_runtime::supervision::{self, Actor, Fault, Life, Spec, Stop, Tree};

/// A reader that has finished with each frame as soon as it is shown it.
struct Prompt(u64);

impl Follower for Prompt {
    fn offer(&mut self, frame: &Arc<Frame>) {
        self.0 = frame.end;
    }

    fn cursors(&self) -> Cursors {
        vec![("reader".into(), self.0)]
    }
}

#[test]
fn a_cursor_is_saved_at_the_start_with_each_commit_and_at_the_close() {
    let disk = MemoryDisk::default();
    let saved = || Snapshot::open(disk.shared()).unwrap().cursor("reader");
    let rig = Rig::open_with(&disk, 1, Rig::OPTIONS, Some(Box::new(Prompt(0)))).unwrap();
    assert_eq!(saved(), Some(0));
    ["a", "b", "c"].iter().for_each(|id| drop(rig.apply(&[ingest(id, 1, "x")])));
    assert_eq!(saved(), Some(8192));
    let frames = block_on(rig.store.frames(4096..12_288)).unwrap();
    assert!(frames.iter().map(|frame| frame.record(0).key()).eq([br#""b""#, br#""c""#]));
    rig.close().unwrap();
    Rig::open(&disk, 1).unwrap().close().unwrap();
    assert_eq!(saved(), Some(12_288));
}

#[test]
fn a_document_can_be_read_as_soon_as_it_is_answered() {
    let rig = Rig::open(&MemoryDisk::default(), 3).unwrap();
    let get = |id: &str| block_on(rig.store.get(id)).unwrap();
    for (id, version) in (0..80).map(|n| (format!("id{}", n % 40), 1 + n / 40)) {
        rig.apply(&[ingest(&id, version, "x")]);
        assert_eq!(get(&id).unwrap().body, document(&id, version, "x"));
    }
    assert!(get("absent").is_none());
    let names = ["id3", "id4"].map(|id| get(id).unwrap().name);
    rig.apply(&[Step::Delete("id4".into(), 1)]);
    assert_eq!(get("id4").unwrap().label.kind, Kind::Tombstone);
    let deleted = block_on(rig.store.deleted(names.into())).unwrap();
    assert_eq!(names.map(|name| deleted.contains(&name)), [false, true]);
}

struct Idle;

impl Actor for Idle {
    async fn live(&mut self, life: &Life) -> Result<(), Fault> {
        life.ready();
        life.stop_requested().await;
        Ok(())
    }
}

#[test]
fn a_batch_of_a_fenced_generation_is_not_stored() {
    let disk = MemoryDisk::default();
    let rig = Rig::open(&disk, 1).unwrap();
    let mut tree = Tree::new(rig.runtime.timers(), |_| ());
    let spec = Spec::new("/maker", supervision::Kind::Worker);
    let maker = tree.worker(spec, &rig.runtime.control_dispatcher("control"), 0, Idle);
    let registry = tree.start();
    let commit = |id| {
        let mut batch = rig.batch(&[ingest(id, 1, "x")]);
        batch.maker = maker.handle().ok();
        rig.receipt(rig.wait(rig.store.submit(batch)).unwrap()).is_ok()
    };
    assert!(commit("in time"));
    block_on(registry.stop(Stop::Discard));
    assert!(!commit("late"));
    rig.apply(&[ingest("next", 1, "x")]);
    assert_eq!(documents(&disk).unwrap(), ["in time", "next"].map(|id| document(id, 1, "x")));
}

#[test]
fn state_is_read_by_any_number_of_shards_and_only_by_its_own_code() {
    let rig = Rig::open(&MemoryDisk::default(), 1).unwrap();
    rig.apply(&[ingest("a", 1, "x")]);
    let key =
        |fingerprint, shard, shards| StateKey { owner: "o".into(), fingerprint, shard, shards };
    let slots = |shard, shards, position| {
        let slot =
            |index: usize| SavedSlot { resume: 0, position, bytes: index.to_le_bytes().into() };
        Slot::owned_by(shard, shards).map(slot).collect::<Vec<_>>()
    };
    let load = |key| block_on(rig.store.load_state(key)).unwrap();
    (0..3).for_each(|shard| block_on(rig.store.save_state(key(1, shard, 3), slots(shard, 3, 50))));
    block_on(rig.store.save_state(key(1, 0, 2), slots(0, 2, 60)));
    assert_eq!(load(key(1, 0, 1)), [slots(0, 2, 60), slots(1, 2, 50)].concat());
    assert_eq!(load(key(2, 0, 1)), vec![SavedSlot::default(); Slot::COUNT]);
    // This one is ahead of the log, and its coming has removed those of three shards.
    block_on(rig.store.save_state(key(1, 1, 2), slots(1, 2, 1 << 20)));
    assert_eq!(load(key(1, 1, 2)), vec![SavedSlot::default(); Slot::COUNT / 2]);
}
