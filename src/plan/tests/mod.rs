//! The planner together with the state that it plans for, and nodes that answer by script.

mod cluster;
mod histories;
