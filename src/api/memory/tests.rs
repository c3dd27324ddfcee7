//! The pools' limits and queues.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use prometheus_client::metrics::counter::Counter;

use super::call::grpc_timeout;
use super::{Charge, Memory, Pool};
use crate::model::{ErrorCode, ErrorKind};

const MIB: usize = 1 << 20;
const WAIT: Duration = Duration::from_secs(30);

/// Each part is half a MiB.
fn memory() -> Arc<Memory> {
    Memory::new(16 * MIB, Counter::default())
}

fn fill(memory: &Arc<Memory>, pool: Pool) -> Vec<Charge> {
    std::iter::from_fn(|| memory.try_charge(pool, MIB / 4)).collect()
}

#[test]
fn each_pool_keeps_its_minimum_whatever_the_others_hold_and_all_stay_within_the_total() {
    for last in Pool::ALL {
        let memory = memory();
        let others = Pool::ALL.into_iter().filter(|&pool| pool != last);
        let _held: Vec<_> = others.map(|pool| fill(&memory, pool)).collect();
        let _own = fill(&memory, last);
        assert!(memory.used(last) >= MIB / 2, "{last:?}");
        let used = Pool::ALL.map(|pool| memory.used(pool));
        assert_eq!(used.iter().sum::<usize>(), memory.total());
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_response_that_cannot_fit_beside_open_connections_is_refused_at_once() {
    let memory = memory();
    let _open = fill(&memory, Pool::Connections);
    let charge = |bytes| {
        memory
            .charge(Pool::LargeResponses, bytes, WAIT)
            .now_or_never()
            .unwrap()
    };
    assert_eq!(
        charge(2 * MIB).err().unwrap().code(),
        Some(ErrorCode::Overloaded)
    );
    charge(MIB).unwrap();
    charge(memory.clamp(Pool::LargeResponses, 8 * MIB)).unwrap();
    assert!(!memory.is_scarce());
}

#[tokio::test(start_paused = true)]
async fn calls_wait_in_order_and_one_that_outgrows_its_pool_runs_alone() {
    let memory = memory();
    let charge = |bytes| memory.charge(Pool::LargeResponses, bytes, WAIT).boxed();
    let first = charge(MIB).await.unwrap();
    let (mut huge, mut later) = (charge(10 * MIB), charge(MIB));
    assert!((&mut huge).now_or_never().is_none());
    assert!((&mut later).now_or_never().is_none(), "it overtook");
    assert!(memory.is_scarce());
    memory.charge(Pool::Responses, MIB, WAIT).await.unwrap();

    drop(first);
    let huge = huge.await.unwrap();
    assert!((&mut later).now_or_never().is_none());
    drop(huge);
    later.await.unwrap();
    assert_eq!(Pool::ALL.map(|pool| memory.used(pool)), [0; 9]);
    assert!(!memory.is_scarce());
}

#[tokio::test(start_paused = true)]
async fn a_call_is_refused_on_timeout_or_a_full_queue_or_if_it_can_never_fit() {
    let refused = Counter::default();
    let memory = Memory::new(16 * MIB, refused.clone());
    let charge = |bytes| {
        memory
            .charge(Pool::Requests, bytes, WAIT)
            .map(|charge| charge.err().unwrap())
    };
    let _running = fill(&memory, Pool::Requests);
    assert_eq!(charge(MIB).await.code(), Some(ErrorCode::Overloaded));
    let _queued = fill(&memory, Pool::Queued);
    assert_eq!(
        charge(MIB).now_or_never().unwrap().kind(),
        ErrorKind::Unavailable
    );
    assert_eq!(refused.get(), 2);
    assert_eq!(
        charge(15 * MIB).now_or_never().unwrap().kind(),
        ErrorKind::Limit
    );
}

#[test]
fn a_response_is_charged_at_its_actual_size_until_its_last_byte_is_dropped() {
    let memory = memory();
    let charge = memory.try_charge(Pool::Responses, MIB).unwrap();
    let mut data = charge.attach(Bytes::from(vec![0; 1000]));
    let tail = data.split_off(999);
    drop(data);
    assert_eq!(memory.used(Pool::Responses), 1000);
    drop(tail);
    assert_eq!(memory.used(Pool::Responses), 0);
}

#[test]
fn a_deadline_is_read_in_any_unit_and_a_malformed_one_is_none() {
    let read = |text: &str| {
        let header = ("grpc-timeout".parse().unwrap(), text.parse().unwrap());
        grpc_timeout(&[header].into_iter().collect())
    };
    for text in ["1H", "60M", "3600S", "3600000m"] {
        assert_eq!(read(text), Some(Duration::from_secs(3600)), "{text}");
    }
    assert_eq!(read("2000u"), read("2000000n"));
    for text in ["", "S", "5", "-1S", "5s", "99999999999999999999H"] {
        assert_eq!(read(text), None, "{text}");
    }
}
