//! How glibc looks up hosts and users.

/// A static program would load the modules that `/etc/nsswitch.conf` names. They are built for the
/// machine's own glibc, and can crash it. `files` and `dns` are built in.
#[allow(unsafe_code)]
pub fn keep_to_built_in() {
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    {
        use std::ffi::{c_char, c_int};
        unsafe extern "C" {
            fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
        }
        for (database, services) in [(c"hosts", c"files dns"), (c"passwd", c"files")] {
            // SAFETY: both are C strings that are only read, and no other thread runs yet.
            unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
        }
    }
}
