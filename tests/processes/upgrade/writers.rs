//! Release 1's command line, putting keys all the time.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;

use crate::harness::*;

/// The revision of each acknowledged put.
pub type Writes = BTreeMap<String, u64>;

#[derive(Default)]
pub struct Writers {
    acknowledged: Mutex<Writes>,
}

impl Writers {
    /// Runs `work` while two writers put keys. Writes are acknowledged before it begins and after it ends.
    pub fn during(&self, cluster: &Cluster, work: impl FnOnce()) {
        let first = self.acknowledged.lock().len();
        let stop = tokio_util::sync::CancellationToken::new();
        std::thread::scope(|scope| {
            let _stop_even_on_failure = stop.clone().drop_guard();
            for writer in 0..2 {
                let keys = (0_u64..).map(move |n| format!("written/{first}/{writer}/{n}"));
                scope.spawn(|| {
                    keys.take_while(|_| !stop.is_cancelled())
                        .for_each(|key| self.put(cluster, key));
                });
            }
            self.wait_for_more();
            work();
            self.wait_for_more();
        });
    }

    fn put(&self, cluster: &Cluster, key: String) {
        let put = cluster.command_of(Build::Release1, ["kv", "put", &key, "value", "--json"]);
        let outcome = Outcome::of(put);
        if outcome.succeeded() {
            let revision = outcome.json()["revision"].as_u64().unwrap();
            self.acknowledged.lock().insert(key, revision);
        }
        // Leaves CPU time for the other tests.
        std::thread::sleep(Duration::from_millis(50));
    }

    fn wait_for_more(&self) {
        let goal = self.acknowledged.lock().len() + 4;
        until("writes to go on", || self.acknowledged.lock().len() >= goal);
    }

    pub fn acknowledged(&self) -> Writes {
        self.acknowledged.lock().clone()
    }
}

/// Checks that each of `writes` is there, and was applied once.
#[track_caller]
pub fn check(cluster: &Cluster, writes: &Writes) {
    let entries = cluster.json("kv get written/ --prefix");
    for (key, &revision) in writes {
        let entry = rows(&entries).iter().find(|entry| entry["key"] == **key);
        let entry = entry.unwrap_or_else(|| panic!("{key} is lost"));
        assert!(
            entry["mod_revision"] == revision && entry["version"] == 1,
            "{entry} was acknowledged at revision {revision}"
        );
    }
}
