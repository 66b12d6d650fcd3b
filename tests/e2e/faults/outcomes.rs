//! A delete that has not deleted fails.
