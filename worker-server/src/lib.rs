//! Stores, queues, launches and watches mymr jobs.
