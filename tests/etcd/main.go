// Command etcd holds etcd's server, etcdctl and a workload for its Go client, so that their shared packages are built
// and linked once. It is whichever of the three it is called as.
package main

import (
	"os"
	"path/filepath"

	"go.etcd.io/etcd/etcdctl/v3/ctlv3"
	"go.etcd.io/etcd/server/v3/etcdmain"
)

func main() {
	switch filepath.Base(os.Args[0]) {
	case "etcdctl":
		ctlv3.MustStart()
	case "recipes":
		runRecipes(os.Args[1], os.Args[2], os.Args[3:])
	default:
		etcdmain.Main(os.Args)
	}
}
