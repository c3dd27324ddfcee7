//! A small replicated service: three instances that hand out ticket numbers, each with a member
//! embedded. They share one process here; in production each would have its own machine.
//!
//!     cargo run --example replicated_counter

use std::error::Error;
use std::net::TcpListener;
use std::path::Path;

use shardwright::client::Store;
use shardwright::client::kv::Watch;
use shardwright::member::{LeadershipChanges, Member, MemberOptions};

/// One instance of the service.
struct Counter {
    member: Member,
}

impl Counter {
    async fn start(
        id: &str,
        peers: &[(&str, String)],
        listen: &str,
        data: &Path,
    ) -> Result<Self, shardwright::Error> {
        let options = MemberOptions::new(id, data.join(id))
            .listen(listen)
            .members(peers.to_vec());
        let member = Member::start(options).await?;
        tokio::spawn(announce(id.to_owned(), member.leadership(), member.store()));
        Ok(Self { member })
    }

    /// A number that no instance has handed out before.
    async fn ticket(&self) -> Result<u64, shardwright::Error> {
        self.member
            .store()
            .update_json("tickets", |last| last.unwrap_or(0) + 1)
            .await
    }
}

/// A job for the leader alone. The fencing token keeps a deposed leader from overwriting its successor.
async fn announce(id: String, mut changes: LeadershipChanges, store: Store) {
    while let Some(leadership) = changes.next().await {
        let Some(token) = leadership.fencing_token else {
            continue;
        };
        let mine = Some((token, id.clone()));
        let claim = store.update_json("leader", |known| known.flatten().max(mine.clone()));
        // It fails if this member stops or is cut off, and then the next leader announces itself.
        claim.await.ok();
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let data = std::env::temp_dir().join(format!("replicated-counter-{}", std::process::id()));
    let free = [
        TcpListener::bind("127.0.0.1:0")?,
        TcpListener::bind("127.0.0.1:0")?,
        TcpListener::bind("127.0.0.1:0")?,
    ];
    let mut peers = Vec::new();
    for (id, port) in ["a", "b", "c"].into_iter().zip(free) {
        peers.push((id, port.local_addr()?.to_string()));
    }
    let mut counters = Vec::new();
    for (id, address) in &peers {
        counters.push(Counter::start(id, &peers, address, &data).await?);
    }

    for counter in &counters {
        counter.member.ready().await?;
        println!(
            "{} hands out ticket {}",
            counter.member.id(),
            counter.ticket().await?
        );
    }

    let mut announcements = counters[0]
        .member
        .store()
        .watch(Watch::new("leader").starting_at(1))
        .await?;
    let (_token, leader): (u64, String) = announcements.next().await?[0].entry.json()?;
    println!("{leader} leads, and now stops");
    let at = counters
        .iter()
        .position(|counter| counter.member.id() == leader)
        .ok_or("an unknown leader")?;
    counters.remove(at).member.shutdown().await;

    for counter in &counters {
        println!(
            "{} hands out ticket {}",
            counter.member.id(),
            counter.ticket().await?
        );
    }
    for counter in counters {
        counter.member.shutdown().await;
    }
    Ok(std::fs::remove_dir_all(data)?)
}
