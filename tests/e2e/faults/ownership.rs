//! Host ports and addresses come back to their owners.
