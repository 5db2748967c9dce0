//! What each notification server shows, and what a click on a card does.
