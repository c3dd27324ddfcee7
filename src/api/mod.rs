//! gRPC, the etcd API and HTTP: decode, authorise, call, encode.
