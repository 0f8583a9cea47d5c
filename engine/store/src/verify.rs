//! A check of every stored byte.

use crate::index::{Checkpoint, Draft};
use crate::log::Reader;
use crate::survey::Survey;
use crate::{Damage, Error, state};
use std::ops::Range;

/// What [`Snapshot::verify`](crate::Snapshot::verify) found.
#[derive(Debug, Default)]
pub struct Verification {
    /// The segments that were read.
    pub segments: u64,
    /// The intact records in them, old versions included.
    pub records: u64,
    /// The length of the committed log.
    pub bytes: u64,
    /// Bytes past the commit mark: a torn tail, or the work of a running writer. They are no
    /// damage.
    pub uncommitted_bytes: u64,
    /// Damage that has cost records.
    pub lost: Vec<Damage>,
    /// Damage that the next writer mends from the log.
    pub mendable: Vec<Damage>,
}

pub(crate) fn verify(
    survey: &Survey,
    mut progress: impl FnMut(u64),
) -> Result<Verification, Error> {
    let mut found = Verification {
        bytes: survey.committed,
        mendable: survey.mark_damage.iter().cloned().collect(),
        ..Verification::default()
    };
    for file in &survey.files {
        let torn = survey.torn_part(file)?;
        found.uncommitted_bytes += torn.end - torn.start;
    }
    for segment in survey.segments() {
        found.segments += 1;
        check_segment(survey, segment, &mut found, &mut progress)?;
    }
    for part in state::parts(&survey.log)? {
        note(part.read(&survey.log), &mut found.mendable)?;
    }
    Ok(found)
}

fn check_segment(
    survey: &Survey,
    segment: Range<u64>,
    found: &mut Verification,
    progress: &mut impl FnMut(u64),
) -> Result<(), Error> {
    let (log, mut reader) = (&survey.log, survey.log.reader(Reader::SEQUENTIAL));
    let checkpoint =
        note(Checkpoint::open(&log.directory, log.store, segment.start), &mut found.mendable)?;
    let (mut draft, mut at) = (Draft::new(segment.start), segment.start);
    while at < segment.end {
        let start = at;
        let Some(frame) = note(reader.frame(at), &mut found.lost)? else {
            at = reader.next_frame(at, segment.end);
            continue;
        };
        found.records += frame.placements.len() as u64;
        at = frame.end;
        progress(at - start);
        // After damage, the checkpoint has nothing to be compared with.
        if draft.end == start {
            draft.add(&frame);
        }
        if let Some(Some(checkpoint)) = &checkpoint
            && checkpoint.summary.end == at
            && draft.end == at
        {
            note(compare(checkpoint, &draft, log.store), &mut found.mendable)?;
        }
    }
    Ok(())
}

fn compare(
    Checkpoint { file, version, .. }: &Checkpoint,
    expected: &Draft,
    store: u64,
) -> Result<(), Error> {
    let length = expected.encode(store, *version, |piece, offset| {
        match file.read(offset, piece.len())?.iter().zip(piece).position(|(a, b)| a != b) {
            Some(same) => Err(file.damage(offset + same as u64, "it does not agree with the log")),
            None => Ok(()),
        }
    })?;
    if file.length()? == length { Ok(()) } else { Err(file.damage(length, "the file is too long")) }
}

/// Moves damage to `list`, and lets other errors through.
fn note<T>(result: Result<T, Error>, list: &mut Vec<Damage>) -> Result<Option<T>, Error> {
    match result {
        Err(Error::Damaged(damage)) => {
            list.push(damage);
            Ok(None)
        }
        result => result.map(Some),
    }
}
