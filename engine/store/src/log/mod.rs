//! The log: frames laid end to end, in segment files that are named for the address of their first
//! byte. Each segment starts where the one before ends, so a missing or short one shows.

mod frame;
mod reader;

pub(crate) use frame::{BlockBuffer, FIRST_RECORD, Placement, frame_end};
pub use frame::{Frame, Logged};
pub(crate) use reader::{Log, Reader};

use crate::Error;
use crate::directory::Directory;

pub(crate) const FOLDER: &str = "log";
const EXTENSION: &str = ".segment";

pub(crate) fn segment_name(start: u64) -> String {
    format!("{FOLDER}/{start:016x}{EXTENSION}")
}

/// The starts of the segment files, in order.
pub(crate) fn segments(directory: &Directory) -> Result<Vec<u64>, Error> {
    directory.addresses(FOLDER, EXTENSION)
}
