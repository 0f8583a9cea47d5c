//! Socket files, whose permissions are all the authentication that `ipc` has.
//!
//! Left to itself, libzmq deletes whatever is at the path, and makes the socket with the umask's
//! permissions. So it binds in a private folder, and the socket is then moved into place.

use rustix::fs::{Mode, OFlags, open};
use rustix::process::geteuid;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

const STICKY: u32 = 0o1000;

/// A bound socket's file, which goes with this.
pub(super) struct SocketFile {
    path: PathBuf,
    inode: u64,
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if self.path.symlink_metadata().is_ok_and(|it| it.ino() == self.inode) {
            let _ = fs::remove_file(&self.path);
        }
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Requires that no other user could put a socket at `path`, in the place of the one that is meant.
pub(super) fn check_private(path: &Path) -> io::Result<()> {
    match folder_of(path).metadata() {
        Ok(folder) if folder.mode() & 0o002 != 0 => Err(io::Error::other(
            "any user can make a socket in its folder; choose a folder that only its owner can write to",
        )),
        _ => Ok(()),
    }
}

pub(super) fn address(path: &Path) -> String {
    format!("ipc://{}", path.display())
}

/// Has `bind` make a socket in a private folder within `folder`, for `keep` to take from there.
fn draft<B, K>(
    folder: &Path,
    bind: impl FnOnce(&Path) -> io::Result<B>,
    keep: impl FnOnce(&Path) -> io::Result<K>,
) -> io::Result<(K, B)> {
    let private =
        tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir_in(folder)?;
    let open = File::open(&private)?;
    let draft = crate::owner::socket_path(&open, "socket");
    let bound = bind(&draft)?;
    Ok((keep(&draft)?, bound))
}

/// A socket's file that is in no folder, so that only this process can reach it.
pub(super) struct Nameless(OwnedFd);

impl Nameless {
    pub fn bind<B>(bind: impl FnOnce(&Path) -> io::Result<B>) -> io::Result<(Self, B)> {
        let hold =
            |draft: &Path| Ok(Self(open(draft, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?));
        draft(&std::env::temp_dir(), bind, hold)
    }

    pub fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }
}

/// Has `bind` make a socket, and puts that at `path`, for its owner and perhaps its `group`.
pub(super) fn bind<B>(
    path: &Path,
    group: bool,
    bind: impl FnOnce(&Path) -> io::Result<B>,
) -> io::Result<(SocketFile, B)> {
    let (folder, refuse) = (folder_of(path), |problem| Err(io::Error::other(problem)));
    DirBuilder::new().recursive(true).mode(if group { 0o750 } else { 0o700 }).create(folder)?;
    let owner = folder.metadata()?;
    if owner.mode() & (STICKY | 0o002) == 0o002 {
        return refuse("any user can replace a file in its folder; run `chmod o-w` on that");
    } else if ![0, geteuid().as_raw()].contains(&owner.uid()) && !geteuid().is_root() {
        return refuse("its folder belongs to another user; choose one of your own");
    }
    match path.symlink_metadata() {
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        Err(error) => return Err(error),
        Ok(found) if !found.file_type().is_socket() => {
            return refuse(
                "something other than a socket is there; move it, or choose another path",
            );
        }
        _ => match UnixStream::connect(path) {
            Err(error) if error.kind() == ErrorKind::ConnectionRefused => {}
            _ => {
                return refuse(
                    "another process is listening there; stop it, or choose another path",
                );
            }
        },
    }
    draft(folder, bind, |draft| {
        fs::set_permissions(draft, Permissions::from_mode(if group { 0o660 } else { 0o600 }))?;
        let inode = draft.symlink_metadata()?.ino();
        fs::rename(draft, path).map(|()| SocketFile { path: path.into(), inode })
    })
}
