//! One module for each place where a person or a script meets the daemon.

pub mod ble;
pub mod ctrl;
pub mod desktop;
mod handle;
pub mod http;
pub mod phone;
mod roster;

pub use handle::{Call, Handle, Offer, Reply, Who};
