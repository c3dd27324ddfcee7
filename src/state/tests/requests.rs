//! A request is applied once, however often it is sent.

use super::*;
use crate::model::ErrorKind;
use crate::state::sessions::MAX_CLIENTS;

fn create(log: &mut Log, client: u64, sequence: u64, seen: u64) -> Outcome {
    let change = Change::CreateDatabase {
        name: name(&format!("d{client}-{sequence}")),
    };
    log.apply(
        Some(RequestId {
            client,
            sequence,
            seen,
        }),
        Command::Change(Box::new(change)),
    )
}

#[test]
fn a_retry_gets_the_first_response() {
    let mut log = Log::default();
    let first = create(&mut log, 7, 1, 0);
    assert!(first.is_ok());
    log.change(Change::DropDatabase { name: name("d7-1") })
        .unwrap();
    assert_eq!(create(&mut log, 7, 1, 0), first);
    assert_eq!(log.state.placement.databases.len(), 1);
}

#[test]
fn a_request_overtaken_by_a_later_one_is_not_applied() {
    let mut log = Log::default();
    create(&mut log, 7, 2, 0).unwrap();
    assert_eq!(
        create(&mut log, 7, 1, 0).unwrap_err().kind(),
        ErrorKind::Unknown
    );
    assert_eq!(log.state.placement.databases.len(), 2);
}

#[test]
fn a_retry_from_a_forgotten_client_is_unknown_but_a_new_request_is_applied() {
    let mut log = Log::default();
    create(&mut log, 0, 1, 0).unwrap();
    for client in 1..=MAX_CLIENTS as u64 {
        let request = RequestId {
            client,
            sequence: 1,
            seen: log.index,
        };
        log.apply(
            Some(request),
            Command::Change(Box::new(Change::ResumeBalance)),
        )
        .unwrap();
    }
    assert_eq!(
        create(&mut log, 0, 1, 0).unwrap_err().kind(),
        ErrorKind::Unknown
    );
    let seen = log.index;
    assert!(create(&mut log, 0, 2, seen).is_ok());
}
