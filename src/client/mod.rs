//! The client library and the router.
