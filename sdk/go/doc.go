// Package shardwright is the client of a Shardwright cluster, which decides which worker holds which shard.
//
// A [Client] changes and inspects placement. A [Router] tells a service's own clients which nodes serve a key. Package
// worker runs a node, and package shardwrighttest starts a cluster for tests.
//
// The cluster's key-value store speaks etcd's API, so use etcd's own client for that: go.etcd.io/etcd/client/v3.
package shardwright
