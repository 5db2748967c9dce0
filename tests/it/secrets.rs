//! No secret in the config reaches any output.
