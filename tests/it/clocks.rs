//! Ordering and deadlines when the clock is set.
