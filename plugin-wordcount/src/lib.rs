//! Word count, the model mymr plugin.
