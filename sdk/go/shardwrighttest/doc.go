// Package shardwrighttest starts a real cluster for a test, as processes on loopback.
//
//	func TestOrders(t *testing.T) {
//		cluster := shardwrighttest.Start(t, shardwrighttest.Config{})
//		cluster.StartWorker(worker.Config{ID: "w1"}, handler)
//		cluster.CreateCollection("orders", shardwright.CollectionConfig{Channels: 4})
//		// Each channel now has an owner.
//	}
//
// It needs the program shardwright: on the PATH, or named by the variable SHARDWRIGHT_BINARY.
package shardwrighttest
