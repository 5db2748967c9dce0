//! Showing a session's text safely: what is shown is what will run.

mod cut;
pub mod dates;
pub mod diff;
mod human;
mod mask;
mod reveal;
mod safety;

pub use cut::{columns, ends_of, excerpt, fits, hint, opening, prose, shorten, squeeze};
pub use human::{
    age, bar, clock, count, dollars, duration, moment, percent, quantity, size, thousands, tilde,
};
pub use mask::mask;
pub use reveal::{block, code_line, inert_json, line, recheck};
pub use safety::{Revealed, Unrevealed, Untrusted};

/// Escapes text for the markup that notification servers and bars read.
pub fn markup(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
