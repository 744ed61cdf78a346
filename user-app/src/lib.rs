//! The mymr command line, and the library call that submits a job.
