//! Paths that hang or are no plain file, and a clock that can be set.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, mkfifoat};
use rustix::mount::{MountFlags, UnmountFlags, mount, unmount};

use super::home::Home;

/// A FUSE mount that nobody serves, so that any use of it hangs. Dropping it lets them all go on.
pub struct HungMount {
    pub path: PathBuf,
    _device: File,
}

impl HungMount {
    /// Over this folder, which is made if it is missing. What is in it shows again after the drop.
    pub fn at(path: impl AsRef<Path>) -> Self {
        let path = path.as_ref();
        fs::create_dir_all(path).unwrap();
        let device = File::options().read(true).write(true).open("/dev/fuse").unwrap();
        let options = format!("fd={},rootmode=40000,user_id=0,group_id=0", device.as_raw_fd());
        let options = std::ffi::CString::new(options).unwrap();
        mount("hung", path, "fuse", MountFlags::empty(), &*options).unwrap();
        Self { path: path.into(), _device: device }
    }
}

impl Drop for HungMount {
    fn drop(&mut self) {
        let _ = unmount(&self.path, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW);
    }
}

/// Makes a FIFO in place of whatever file is there.
pub fn fifo(path: impl AsRef<Path>) -> PathBuf {
    let path = path.as_ref();
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let _ = fs::remove_file(path);
    mkfifoat(CWD, path, Mode::RUSR | Mode::WUSR).unwrap();
    path.into()
}

/// The wall clock of every program that a home starts from now on, through libfaketime.
/// The kernel's timers and the times of files do not follow it.
pub struct ShiftedClock(PathBuf);

impl ShiftedClock {
    pub fn install(home: &mut Home) -> Self {
        let clock = Self(home.root.path().join("clock"));
        clock.shift(0);
        home.set_env("LD_PRELOAD", "/usr/$LIB/faketime/libfaketimeMT.so.1");
        home.set_env("FAKETIME_TIMESTAMP_FILE", &clock.0);
        for name in ["FAKETIME_NO_CACHE", "FAKETIME_DONT_FAKE_MONOTONIC", "NO_FAKE_STAT"] {
            home.set_env(name, "1");
        }
        clock
    }

    /// Sets it to this many seconds from the real time.
    pub fn shift(&self, seconds: i64) {
        let next = self.0.with_extension("next");
        fs::write(&next, format!("{seconds:+}\n")).unwrap();
        fs::rename(next, &self.0).unwrap();
    }
}
