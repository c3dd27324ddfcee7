//! Ids, names, records and limits.
