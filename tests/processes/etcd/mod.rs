//! The etcd API of real members, beside etcd's own server and client.

mod calls;
mod differential;
mod etcdctl;
mod large;
mod leases;
mod overload;
mod prefixes;
mod proto;
mod streams;
mod watches;
