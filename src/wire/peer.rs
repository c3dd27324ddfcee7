//! The generated messages and service of the protocol between members.

tonic::include_proto!("shardwright.peer.v1");
