//! The worker of `--no-segments`. An owner keeps its accounts' balances, so its channel can be split and merged.
//!
//! A channel's checkpoint is the name of the journal that holds its postings.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use shardwright::worker::{Assignment, Handler, LoadError, Ownership};
use tokio::net::TcpStream;
use tokio::task::spawn_blocking;

use super::COLLECTION;
use super::journal::{Deposit, Journal};
use super::logs::Posting;
use super::rpc::{self, OwnerRequest};

const REPORT_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Balances {
    dir: PathBuf,
    owned: Arc<Mutex<HashMap<u32, Arc<Mutex<Accounts>>>>>,
}

/// The accounts of one owned channel.
struct Accounts {
    ownership: Ownership,
    journal: Journal,
    balances: HashMap<String, i128>,
    counted: HashSet<u64>,
    /// Since the last report of load.
    requests: u32,
}

impl Balances {
    pub fn new(dir: PathBuf) -> Self {
        Self {
            dir,
            owned: Arc::default(),
        }
    }

    pub async fn answer(self, mut stream: TcpStream) -> Result<()> {
        let request: OwnerRequest = rpc::receive(&mut stream).await?;
        let accounts = self.owned.lock().get(&request.channel).cloned();
        let balance =
            spawn_blocking(move || accounts.and_then(|accounts| accounts.lock().serve(request)));
        rpc::send(&mut stream, &balance.await?).await
    }

    /// Fences every earlier owner of the channel's keys, and gathers their postings in the channel's own journal.
    fn take_over(&self, assignment: &Assignment, ownership: &Ownership) -> Result<Accounts> {
        let (token, own) = (ownership.token(), Journal::name_of(assignment.channel));
        for &retired in &assignment.succeeds {
            Journal::fence(&self.dir, &Journal::name_of(retired), token)?;
        }
        let (mut journal, mut deposits) = Journal::fence(&self.dir, &own, token)?;
        for part in assignment
            .inherited
            .iter()
            .filter(|part| !part.checkpoint.is_empty())
        {
            let name = Journal::name_of(part.channel);
            ensure!(
                part.checkpoint == name,
                "channel {} was not run with --no-segments",
                part.channel
            );
            let (_, mut inherited) = Journal::fence(&self.dir, &name, token)?;
            inherited.retain(|(_, posting)| part.range.contains(&posting.account));
            journal.append(token, inherited.clone())?;
            deposits.extend(inherited);
        }
        let mut accounts = Accounts {
            ownership: ownership.clone(),
            journal,
            balances: HashMap::new(),
            counted: HashSet::new(),
            requests: 0,
        };
        deposits
            .into_iter()
            .for_each(|deposit| accounts.count(deposit));
        Ok(accounts)
    }
}

impl Handler for Balances {
    async fn load(&self, assignment: &Assignment) -> Result<(), LoadError> {
        let Some(ownership) = assignment
            .ownership()
            .filter(|_| assignment.collection == COLLECTION)
        else {
            return Err(
                format!("this node only owns channels of the collection {COLLECTION}").into(),
            );
        };
        let accounts = Arc::new(Mutex::new(self.take_over(assignment, ownership)?));
        // It takes no posting before this, so whoever succeeds it is told of the journal that has them all.
        ownership
            .commit(Journal::name_of(assignment.channel), &[], &[])
            .await?;
        self.owned
            .lock()
            .insert(assignment.channel, accounts.clone());
        tokio::spawn(report_load(accounts, ownership.clone()));
        Ok(())
    }

    async fn release(&self, assignment: &Assignment) {
        self.owned.lock().remove(&assignment.channel);
    }
}

impl Accounts {
    /// The account's balance, or `None` to refuse.
    fn serve(
        &mut self,
        OwnerRequest {
            account, deposit, ..
        }: OwnerRequest,
    ) -> Option<i128> {
        if !self.ownership.owns(&account) {
            return None;
        }
        self.ownership.report_key(&account);
        self.requests += 1;
        if let Some((id, amount)) = deposit.filter(|(id, _)| !self.counted.contains(id)) {
            let deposit = (
                id,
                Posting {
                    account: account.clone(),
                    amount,
                },
            );
            // The process may have been paused since it asked, while the channel was split. Then the journal refuses.
            if let Err(error) = self
                .journal
                .append(self.ownership.token(), vec![deposit.clone()])
            {
                self.ownership.fail(error);
                return None;
            }
            self.count(deposit);
        }
        Some(self.balances.get(&account).copied().unwrap_or(0))
    }

    fn count(&mut self, (id, posting): Deposit) {
        if self.counted.insert(id) {
            *self.balances.entry(posting.account).or_default() += i128::from(posting.amount);
        }
    }
}

async fn report_load(accounts: Arc<Mutex<Accounts>>, ownership: Ownership) {
    while ownership.is_live() {
        let since = Instant::now();
        tokio::time::sleep(REPORT_INTERVAL).await;
        let requests = std::mem::take(&mut accounts.lock().requests);
        let _ = ownership.report(&[(
            "postings",
            f64::from(requests) / since.elapsed().as_secs_f64(),
        )]);
    }
}
