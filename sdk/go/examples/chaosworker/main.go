// Chaosworker is a worker that `shardwright chaos` and `shardwright conform` can drive. It accepts every assignment, and
// prints its events.
//
// It reads SHARDWRIGHT_NODE, SHARDWRIGHT_ZONE and the client's variables. See -help for its flags.
package main

import (
	"context"
	"errors"
	"flag"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"shardwright.example/shardwright"
	"shardwright.example/shardwright/worker"
)

func main() {
	config := worker.Config{Ranges: true, OnEvent: worker.PrintEvent}
	flag.StringVar(&config.ID, "id", os.Getenv("SHARDWRIGHT_NODE"), "the node's id")
	flag.StringVar(&config.Service, "service", "", "the service that it runs")
	flag.StringVar(&config.StateDir, "state-dir", "", "a directory in which to prove that the last process is gone")
	flag.DurationVar(&config.RestartGrace, "restart-grace", 0, "how soon it will be back after a stop")
	flag.DurationVar(&config.DrainTimeout, "drain-timeout", 0, "how long a stop waits for other nodes to take over (default 30s)")
	healthAddress := flag.String("health", "", "where to serve /healthz, /readyz and /metrics")
	flag.Parse()
	if zone := os.Getenv("SHARDWRIGHT_ZONE"); zone != "" {
		config.Labels = map[string]string{"zone": zone}
	}
	if err := run(config, *healthAddress); err != nil && !errors.Is(err, worker.ErrRemoved) {
		log.Fatal(err)
	}
}

func run(config worker.Config, healthAddress string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	client, err := shardwright.NewClient(shardwright.ConfigFromEnv())
	if err != nil {
		return err
	}
	defer client.Close()
	if healthAddress != "" {
		listener, err := net.Listen("tcp", healthAddress)
		if err != nil {
			return err
		}
		config.Health = &worker.Health{}
		server := &http.Server{Handler: config.Health, ReadHeaderTimeout: 10 * time.Second}
		go server.Serve(listener)
		defer server.Close()
	}
	return worker.Run(ctx, client, config, worker.Handler{})
}
