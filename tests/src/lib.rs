//! End-to-end tests on the real mymr binaries.
