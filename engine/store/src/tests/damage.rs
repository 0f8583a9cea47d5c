//! Torn tails are set aside, and damage is reported and left as found.

use super::*;

const FIRST_SEGMENT: &str = "log/0000000000000000.segment";
const LAST_SEGMENT: &str = "log/0000000000002000.segment";

/// A store of three frames in two segments, and its documents.
fn small_store() -> (MemoryDisk, Vec<String>) {
    let disk = MemoryDisk::default();
    let rig = Rig::open(&disk, 2).unwrap();
    rig.apply(&[ingest("a", 1, "x"), ingest("b", 1, "x")]);
    rig.apply(&[ingest("c", 1, "x")]);
    rig.apply(&[ingest("a", 2, "y")]);
    rig.close().unwrap();
    (disk, vec![document("a", 2, "y"), document("b", 1, "x"), document("c", 1, "x")])
}

/// Requires that `verify` names `file`, and that no reader is given a wrong answer.
#[track_caller]
fn assert_reported(disk: &MemoryDisk, file: &str, expected: &[String]) {
    let damage = match Snapshot::open(disk.shared()) {
        Err(Error::Damaged(damage)) => vec![damage],
        snapshot => {
            snapshot.unwrap().verify(drop).map(|it| [it.lost, it.mendable].concat()).unwrap()
        }
    };
    assert!(damage.iter().any(|damage| damage.path.as_os_str() == file), "{file}: {damage:?}");
    match documents(disk) {
        Err(Error::Damaged(_)) => {}
        found => assert_eq!(found.unwrap(), expected),
    }
}

#[test]
fn every_flipped_byte_and_every_truncation_is_reported() {
    let (disk, expected) = small_store();
    for (name, content) in disk.files() {
        // Padding and the checkpoints' tables are long and all alike, so most of them are stepped
        // over.
        for offset in (0..content.len()).filter(|offset| offset % 4096 < 400 || offset % 37 == 0) {
            disk.edit(&name, |bytes| bytes[offset] ^= 1 << (offset % 8));
            assert_reported(&disk, &name, &expected);
            disk.edit(&name, |bytes| bytes.truncate(offset));
            assert_reported(&disk, &name, &expected);
            disk.edit(&name, |bytes| bytes.clone_from(&content));
        }
    }
}

#[test]
fn a_writer_refuses_a_store_that_lacks_a_file_and_changes_nothing() {
    for name in ["identity", "commit", FIRST_SEGMENT, LAST_SEGMENT] {
        let disk = small_store().0;
        disk.remove(name).unwrap();
        let before = disk.files();
        assert!(matches!(Rig::open(&disk, 2), Err(Error::Damaged(_))), "{name}");
        assert!(disk.files() == before, "{name}");
    }
}

#[test]
fn damage_in_the_logs_tail_is_not_taken_for_a_torn_write() {
    let disk = small_store().0;
    disk.remove("index/0000000000002000.entries").unwrap();
    disk.edit(LAST_SEGMENT, |bytes| bytes[200] ^= 1);
    let before = disk.files();
    let Err(Error::Damaged(damage)) = Rig::open(&disk, 2) else { panic!("it opened") };
    assert_eq!((damage.path.to_str(), damage.offset), (Some(LAST_SEGMENT), 44));
    assert!(disk.files() == before);
}

#[test]
fn an_old_copy_of_the_commit_mark_is_damage() {
    let disk = small_store().0;
    let old = disk.files()["commit"].clone();
    let rig = Rig::open(&disk, 2).unwrap();
    rig.apply(&[ingest("d", 1, "x")]);
    rig.close().unwrap();
    disk.edit("commit", |bytes| *bytes = old);
    assert!(matches!(Rig::open(&disk, 2), Err(Error::Damaged(_))));
}

#[test]
fn a_torn_tail_is_set_aside_and_reported() {
    let (disk, expected) = small_store();
    disk.edit(LAST_SEGMENT, |bytes| bytes.extend(b"half a frame"));
    assert_eq!(documents(&disk).unwrap(), expected);
    let rig = Rig::open(&disk, 2).unwrap();
    assert_eq!(rig.torn_tail, Some(TornTail { folder: "torn".into(), bytes: 12 }));
    assert_eq!(disk.files()["torn/1000-0000000000003000.tail"], b"half a frame");
    assert_eq!(
        rig.apply(&[ingest("b", 1, "x"), ingest("d", 1, "x")]),
        [Outcome::Duplicate, Outcome::Accepted]
    );
}

#[test]
fn reserved_space_is_no_torn_tail() {
    let disk = small_store().0;
    disk.edit(LAST_SEGMENT, |bytes| bytes.resize(3 << 20, 0));
    assert_eq!(Rig::open(&disk, 2).unwrap().torn_tail, None);
    assert_eq!(disk.files()[LAST_SEGMENT].len(), 4096);
}

#[test]
fn a_writer_mends_the_checkpoints_and_one_slot_of_the_mark() {
    let (disk, expected) = small_store();
    let names: Vec<_> =
        disk.files().into_keys().filter(|name| name.starts_with("index/")).collect();
    for (name, offset) in [(&*names[0], 50), (&names[1], 4200), ("commit", 20), ("commit", 4116)] {
        disk.edit(name, |bytes| bytes[offset] ^= 1);
        Rig::open(&disk, 2).unwrap().close().unwrap();
        assert_eq!(Snapshot::open(disk.shared()).unwrap().verify(drop).unwrap().mendable, []);
        assert_eq!(documents(&disk).unwrap(), expected);
    }
}

#[test]
fn opening_reads_the_checkpoints_and_not_the_log_below_them() {
    let disk = small_store().0;
    disk.edit(FIRST_SEGMENT, |bytes| bytes.fill(0xFF));
    assert_eq!(Rig::open(&disk, 2).unwrap().apply(&[ingest("c", 1, "x")]), [Outcome::Duplicate]);
}

#[test]
fn a_store_from_a_newer_release_is_refused_untouched() {
    let disk = small_store().0;
    disk.edit("identity", |bytes| {
        bytes[8] += 1;
        let end = bytes.len() - 4;
        let checksum = crc32fast::hash(&bytes[..end]);
        bytes[end..].copy_from_slice(&checksum.to_le_bytes());
    });
    let before = disk.files();
    let refusal = Rig::open(&disk, 2).err();
    assert!(matches!(refusal, Some(Error::Newer { version, .. }) if version == FORMAT_VERSION + 1));
    assert!(disk.files() == before);
}
