//! The generated messages and services of the public protocol.
#![allow(clippy::all, reason = "generated")]

tonic::include_proto!("shardwright.v1");
