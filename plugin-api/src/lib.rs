//! All that the author of a mymr job sees.
