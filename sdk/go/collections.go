package shardwright

import (
	"cmp"
	"context"

	"shardwright.example/shardwright/internal/fault"
	"shardwright.example/shardwright/internal/pb"
	"shardwright.example/shardwright/internal/rpc"
)

// OnRestart is what the owners of a node do while it restarts within its grace period.
type OnRestart string

const (
	// OnRestartMove moves them to other nodes, and back.
	OnRestartMove OnRestart = "move"
	// OnRestartWait leaves their channels without an owner until the node is back.
	OnRestartWait OnRestart = "wait"
)

// CollectionConfig describes a new collection. Only Channels is required, and the others need cluster version 2.
type CollectionConfig struct {
	// Channels are numbered from 0.
	Channels uint32
	// Service is the service whose nodes hold it: "default" by default. It is fixed at creation.
	Service string
	// NoOwners makes a collection that only serves reads. It is fixed at creation.
	NoOwners bool
	// Uses is what the owner and each reader of one channel are expected to use, until they report.
	Uses map[string]float64
	// OnRestart is [OnRestartMove] by default.
	OnRestart OnRestart
	// Standbys is how many other nodes stay prepared to own each channel.
	Standbys uint32
	// Elastic lets its channels be split and merged. With AutoSplit that happens by their load, up to MaxChannels.
	Elastic, AutoSplit bool
	MaxChannels        uint32
}

// CollectionChange replaces those properties of a [CollectionConfig] that are not zero here.
type CollectionChange struct {
	// Load changes the collection's own level of the load configuration, whether it is loaded or not.
	Load LoadConfig
	// Uses replaces the whole list, so an empty map that is not nil clears it.
	Uses               map[string]float64
	OnRestart          OnRestart
	Standbys           *uint32
	Elastic, AutoSplit *bool
	MaxChannels        uint32
}

// LoadConfig is one level of the load configuration: the cluster's, a database's or a collection's. What is zero is not
// set: a change leaves it as it is, and otherwise it comes from the next wider level.
type LoadConfig struct {
	Replicas uint32
	// Groups has one resource group for all replicas, or one for each.
	Groups []string
	// Inherit makes a change clear the level first.
	Inherit bool
}

func (l LoadConfig) wire() *pb.LoadConfig {
	load := &pb.LoadConfig{Replicas: optional(l.Replicas)}
	if l.Groups != nil {
		load.Groups = &pb.GroupNames{Names: l.Groups}
	}
	return load
}

func (c CollectionChange) properties() (*pb.CollectionProperties, error) {
	properties := &pb.CollectionProperties{
		Standbys: c.Standbys, Elastic: c.Elastic, AutoSplit: c.AutoSplit, MaxChannels: optional(c.MaxChannels),
	}
	if c.Uses != nil {
		properties.Uses = &pb.Amounts{Amounts: c.Uses}
	}
	switch c.OnRestart {
	case "":
	case OnRestartMove:
		properties.OnRestart = pb.OnRestart_ON_RESTART_MOVE.Enum()
	case OnRestartWait:
		properties.OnRestart = pb.OnRestart_ON_RESTART_WAIT.Enum()
	default:
		return nil, fault.Invalid.New("bad OnRestart %q: use %q or %q", c.OnRestart, OnRestartMove, OnRestartWait)
	}
	return properties, nil
}

func (c CollectionConfig) properties() (*pb.CollectionProperties, error) {
	properties, err := CollectionChange{
		Uses: c.Uses, OnRestart: c.OnRestart, Standbys: optional(c.Standbys),
		Elastic: optional(c.Elastic), AutoSplit: optional(c.AutoSplit), MaxChannels: c.MaxChannels,
	}.properties()
	if err != nil {
		return nil, err
	}
	properties.Service = optional(c.Service)
	if c.NoOwners {
		properties.Owners = new(false)
	}
	return properties, nil
}

func needsVersion2(p *pb.CollectionProperties) bool {
	return cmp.Or(p.GetService(), "default") != "default" || p.Owners != nil || len(p.GetUses().GetAmounts()) > 0 ||
		p.GetOnRestart() == pb.OnRestart_ON_RESTART_WAIT || p.GetStandbys() > 0 ||
		p.GetElastic() || p.GetAutoSplit() || p.MaxChannels != nil
}

// CreateCollection creates a collection, whose channels then get owners.
func (c *Client) CreateCollection(ctx context.Context, name string, config CollectionConfig) (Changed, error) {
	properties, err := config.properties()
	if err != nil {
		return Changed{}, err
	}
	return c.changeIn2(ctx, needsVersion2(properties), pb.Placement_CreateCollection_FullMethodName,
		&pb.CreateCollectionRequest{Name: name, Channels: config.Channels, Properties: properties})
}

// AlterCollection changes a collection's properties.
func (c *Client) AlterCollection(ctx context.Context, name string, change CollectionChange) (Changed, error) {
	properties, err := change.properties()
	if err != nil {
		return Changed{}, err
	}
	return c.changeIn2(ctx, needsVersion2(properties), pb.Placement_AlterCollection_FullMethodName,
		&pb.AlterCollectionRequest{Name: name, Load: change.Load.wire(), Inherit: change.Load.Inherit, Properties: properties})
}

// LoadCollection gives a collection replicas, or changes those that it has while they serve.
func (c *Client) LoadCollection(ctx context.Context, name string, load LoadConfig) (Changed, error) {
	return c.change(ctx, pb.Placement_LoadCollection_FullMethodName,
		&pb.LoadCollectionRequest{Name: name, Load: load.wire(), Inherit: load.Inherit})
}

// ReleaseCollection releases all of a collection's replicas. Its owners stay.
func (c *Client) ReleaseCollection(ctx context.Context, name string) (Changed, error) {
	return c.change(ctx, pb.Placement_ReleaseCollection_FullMethodName, &pb.ReleaseCollectionRequest{Name: name})
}

// DropCollection drops a collection, with its segments and checkpoints.
func (c *Client) DropCollection(ctx context.Context, name string) (Changed, error) {
	return c.change(ctx, pb.Placement_DropCollection_FullMethodName, &pb.DropCollectionRequest{Name: name})
}

// Collection is a set of channels, with their segments and replicas.
type Collection struct {
	Name, Database string
	// CollectionConfig has the number of channels that it was created with.
	CollectionConfig
	// CurrentChannels is how many it has now.
	CurrentChannels uint32
	// ReshardTo is the number that a reshard ends with, or 0 if none is under way.
	ReshardTo      uint32
	Segments, Rows uint64
	Loaded         bool
	// Replicas and Groups apply when it is loaded.
	Replicas uint32
	Groups   []string
	// ReplicasFrom and GroupsFrom name the level that sets each: "cluster", "database" or "collection".
	ReplicasFrom, GroupsFrom string
}

func collectionFrom(c *pb.Collection) Collection {
	return Collection{
		Name:     c.Name,
		Database: c.Database,
		CollectionConfig: CollectionConfig{
			Channels:    c.Channels,
			Service:     cmp.Or(c.GetService(), "default"),
			NoOwners:    c.Owners != nil && !*c.Owners,
			Uses:        c.Uses,
			OnRestart:   cmp.Or(word[OnRestart](c.GetOnRestart()), OnRestartMove),
			Standbys:    c.Standbys,
			Elastic:     c.Elastic,
			AutoSplit:   c.AutoSplit,
			MaxChannels: c.GetMaxChannels(),
		},
		CurrentChannels: cmp.Or(c.GetCurrentChannels(), c.Channels),
		ReshardTo:       c.GetReshard().GetTo(),
		Segments:        c.Segments,
		Rows:            c.Rows,
		Loaded:          c.Loaded,
		Replicas:        c.Replicas,
		Groups:          c.Groups,
		ReplicasFrom:    word[string](c.ReplicasFrom),
		GroupsFrom:      word[string](c.GroupsFrom),
	}
}

// Collection returns one collection.
func (c *Client) Collection(ctx context.Context, name string) (Collection, error) {
	return call(ctx, c, rpc.Read, pb.Placement_GetCollection_FullMethodName, &pb.GetCollectionRequest{Name: name}, collectionFrom)
}

// Collections lists the collections, in order of database and name.
func (c *Client) Collections(ctx context.Context) ([]Collection, error) {
	return list(ctx, c, pb.Placement_ListCollections_FullMethodName, &pb.ListCollectionsRequest{},
		(*pb.CollectionPage).GetCollections, collectionFrom)
}

// Database is a namespace of collections, with a level of the load configuration.
type Database struct {
	Name        string
	Collections uint32
	Load        LoadConfig
}

// CreateDatabase creates a database.
func (c *Client) CreateDatabase(ctx context.Context, name string) (Changed, error) {
	return c.change(ctx, pb.Placement_CreateDatabase_FullMethodName, &pb.CreateDatabaseRequest{Name: name})
}

// AlterDatabase changes a database's level of the load configuration.
func (c *Client) AlterDatabase(ctx context.Context, name string, load LoadConfig) (Changed, error) {
	return c.change(ctx, pb.Placement_AlterDatabase_FullMethodName,
		&pb.AlterDatabaseRequest{Name: name, Load: load.wire(), Inherit: load.Inherit})
}

// DropDatabase drops an empty database.
func (c *Client) DropDatabase(ctx context.Context, name string) (Changed, error) {
	return c.change(ctx, pb.Placement_DropDatabase_FullMethodName, &pb.DropDatabaseRequest{Name: name})
}

// Databases lists the databases, in order of name.
func (c *Client) Databases(ctx context.Context) ([]Database, error) {
	return list(ctx, c, pb.Placement_ListDatabases_FullMethodName, &pb.ListDatabasesRequest{},
		(*pb.DatabasePage).GetDatabases, func(d *pb.Database) Database {
			return Database{d.Name, d.Collections, LoadConfig{Replicas: d.Load.GetReplicas(), Groups: d.Load.GetGroups().GetNames()}}
		})
}
