//! The etcd API of real members, beside etcd's own server and client.

mod calls;
mod differential;
mod etcdctl;
mod gateway;
mod import;
mod json;
mod large;
mod leaderless;
mod leases;
mod locks;
mod maintenance;
mod overload;
mod prefixes;
mod proto;
mod reference;
mod streams;
mod trials;
mod watches;
