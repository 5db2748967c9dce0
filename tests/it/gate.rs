//! The quota gate follows the limits that a plan really has.
