//! What ccbridge says happened did happen.
