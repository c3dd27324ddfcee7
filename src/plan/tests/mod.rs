//! The planner together with the state that it plans for, and nodes that answer by script.

mod answers;
mod backoff;
mod cluster;
mod failures;
mod histories;
mod milvus_balance;
mod milvus_groups;
mod milvus_replicas;
mod owners;
mod pauses;
mod replicas;
mod segments;
mod unmet;
