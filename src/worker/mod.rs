//! The worker library and the dispatcher.
