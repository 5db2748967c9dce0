//! What a card shows and what a click on it does, on every kind of notification server.

mod changes;
mod clicks;
mod recovery;
mod servers;
mod tabs;
mod text;
