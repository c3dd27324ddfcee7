package main

import (
	"context"
	"fmt"
	"log"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3election/v3electionpb"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3lock/v3lockpb"
)

const (
	sessionSeconds = 20
	retryPause     = 50 * time.Millisecond
	holdTime       = 20 * time.Millisecond
)

// runRecipes contends for a lock and an election, through both the concurrency package and the server's own services,
// and moves a sum between two keys in transactions. It prints a line after each round, and exits if a lock has two
// holders, a session ends, the sum changes, or its watch ends or misses a revision. The store must have no other writer.
func runRecipes(user, password string, endpoints []string) {
	ctx := context.Background()
	client := must(clientv3.New(clientv3.Config{
		Endpoints: endpoints, Username: user, Password: password, DialTimeout: time.Minute,
	}))
	var watched atomic.Int64
	watched.Store(must(client.Put(ctx, "account/a", "100")).Header.Revision)
	go watchEverything(ctx, client, &watched)

	a, b := newSession(client), newSession(client)
	locks := v3lockpb.NewLockClient(client.ActiveConnection())
	elections := v3electionpb.NewElectionClient(client.ActiveConnection())
	var holders, leaders atomic.Int32
	mutexRecipe := func() {
		mutex := concurrency.NewMutex(a, "lock")
		retry(func() error { return mutex.Lock(ctx) })
		hold(&holders, "the lock")
		retry(func() error { return mutex.Unlock(ctx) })
	}
	lockService := func() {
		request := &v3lockpb.LockRequest{Name: []byte("lock"), Lease: int64(b.Lease())}
		held := retryFor(func() (*v3lockpb.LockResponse, error) { return locks.Lock(ctx, request) })
		hold(&holders, "the lock")
		retryFor(func() (*v3lockpb.UnlockResponse, error) {
			return locks.Unlock(ctx, &v3lockpb.UnlockRequest{Key: held.Key})
		})
	}
	electionRecipe := func() {
		election := concurrency.NewElection(a, "election")
		retry(func() error { return election.Campaign(ctx, "a") })
		hold(&leaders, "the election")
		// An Election forgets its key at the first Resign, even one that fails.
		key, revision := election.Key(), election.Rev()
		retry(func() error { return concurrency.ResumeElection(a, "election/", key, revision).Resign(ctx) })
	}
	electionService := func() {
		request := &v3electionpb.CampaignRequest{Name: []byte("election"), Lease: int64(b.Lease()), Value: []byte("b")}
		won := retryFor(func() (*v3electionpb.CampaignResponse, error) { return elections.Campaign(ctx, request) })
		hold(&leaders, "the election")
		resign := &v3electionpb.ResignRequest{Leader: won.Leader}
		retryFor(func() (*v3electionpb.ResignResponse, error) { return elections.Resign(ctx, resign) })
	}
	move := func() { retry(func() error { return transfer(client) }) }

	for round := 1; ; round++ {
		var recipes sync.WaitGroup
		for _, recipe := range []func(){mutexRecipe, lockService, electionRecipe, electionService, move, move} {
			recipes.Go(recipe)
		}
		recipes.Wait()
		newest := retryFor(func() (*clientv3.GetResponse, error) { return client.Get(ctx, "account/a") })
		for watched.Load() < newest.Header.Revision {
			time.Sleep(retryPause)
		}
		fmt.Println("round", round)
	}
}

func newSession(client *clientv3.Client) *concurrency.Session {
	session := must(concurrency.NewSession(client, concurrency.WithTTL(sessionSeconds)))
	go func() {
		<-session.Done()
		log.Fatal("a session has ended")
	}()
	return session
}

func hold(holders *atomic.Int32, what string) {
	if holders.Add(1) != 1 {
		log.Fatalf("%s has two holders", what)
	}
	time.Sleep(holdTime)
	holders.Add(-1)
}

func transfer(client *clientv3.Client) error {
	_, err := concurrency.NewSTM(client, func(stm concurrency.STM) error {
		a, _ := strconv.Atoi(stm.Get("account/a"))
		b, _ := strconv.Atoi(stm.Get("account/b"))
		if a+b != 100 {
			log.Fatalf("the accounts hold %d and %d", a, b)
		}
		stm.Put("account/a", strconv.Itoa(a-1))
		stm.Put("account/b", strconv.Itoa(b+1))
		return nil
	})
	return err
}

func watchEverything(ctx context.Context, client *clientv3.Client, watched *atomic.Int64) {
	options := []clientv3.OpOption{clientv3.WithPrefix(), clientv3.WithRev(watched.Load() + 1), clientv3.WithProgressNotify()}
	for response := range client.Watch(ctx, "", options...) {
		if response.Err() != nil {
			log.Fatal("the watch has failed: ", response.Err())
		}
		for _, event := range response.Events {
			if last, next := watched.Load(), event.Kv.ModRevision; next != last && next != last+1 {
				log.Fatalf("the watch went from revision %d to %d", last, next)
			}
			watched.Store(event.Kv.ModRevision)
		}
	}
	log.Fatal("the watch has ended")
}

func retry(call func() error) {
	for err := call(); err != nil; err = call() {
		log.Print("trying again after: ", err)
		time.Sleep(retryPause)
	}
}

func retryFor[T any](call func() (T, error)) (result T) {
	retry(func() (err error) {
		result, err = call()
		return err
	})
	return result
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
