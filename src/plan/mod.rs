//! The checkers and the balancer.
