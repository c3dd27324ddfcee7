package shardwright_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"shardwright.example/shardwright"
)

var (
	client  *shardwright.Client
	router  *shardwright.Router
	deposit func(ctx context.Context, address string, channel uint32, key string) (int, error)
	search  func(ctx context.Context, address string, segments []shardwright.SegmentRoute, key string) (string, error)
)

func ExampleChannelOf() {
	fmt.Println(shardwright.ChannelOf("ATL", 7))
	// Output: 3
}

func ExampleClient_CreateCollection() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	_, err := client.CreateCollection(ctx, "books", shardwright.CollectionConfig{Channels: 8, Standbys: 1})
	if err != nil && !errors.Is(err, shardwright.ErrAlreadyExists) {
		log.Fatal(err)
	}
	if err := client.WaitForCollection(ctx, "books"); err != nil {
		log.Fatal(err)
	}
}

func ExampleClient_FollowHistory() {
	for event, err := range client.FollowHistory(context.Background(), shardwright.HistoryFilter{Collection: "books"}) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(event.Message, "because of", event.Cause.Message)
	}
}

func ExampleSend() {
	const key = "account-17"
	fmt.Println(shardwright.Send(context.Background(), router, key, func(ctx context.Context, channel uint32, owner shardwright.OwnerRoute) (int, error) {
		// It returns shardwright.ErrRefused if the node does not own the key.
		return deposit(ctx, owner.Address, channel, key)
	}))
}

func ExampleRead() {
	const key = "isbn:0262510871"
	fmt.Println(shardwright.Read(context.Background(), router, key, func(ctx context.Context, route shardwright.Picked) (string, error) {
		return search(ctx, route.Address, route.Segments, key)
	}))
}
