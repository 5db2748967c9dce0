//! The history under locks, full disks and clock changes.
