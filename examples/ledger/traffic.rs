//! Skewed traffic: the nth account gets 1/n as many postings as the first.

use std::time::Duration;

use anyhow::Result;

use super::logs::Posting;

const ACCOUNTS: u32 = 100;

/// Hands `post` about `rate` postings a second, for `seconds`.
pub async fn run(
    rate: u32,
    seconds: u32,
    mut post: impl AsyncFnMut(Vec<Posting>) -> Result<()>,
) -> Result<()> {
    let total: f64 = (1..=ACCOUNTS).map(|rank| 1.0 / f64::from(rank)).sum();
    // Each account's fraction of a posting that is due. They start apart, so that the small ones take turns.
    let mut due = Vec::from_iter((0..ACCOUNTS).map(|rank| (f64::from(rank) * 0.618).fract()));
    let mut ticks = tokio::time::interval(Duration::from_millis(50));
    for _ in 0..u64::from(seconds) * 20 {
        ticks.tick().await;
        let mut postings = Vec::new();
        for (rank, due) in (1..).zip(&mut due) {
            *due += f64::from(rate) / 20.0 / total / f64::from(rank);
            while *due >= 1.0 {
                *due -= 1.0;
                let account = format!("account-{rank}");
                postings.push(Posting { account, amount: 1 });
            }
        }
        post(postings).await?;
    }
    Ok(())
}
