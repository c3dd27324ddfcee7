//! Every RPC and route, with no credential, a bad one, and each role by token and by certificate.

use tonic::Code;

use crate::harness::*;

const ROUTES: [&str; 8] = [
    "/healthz",
    "/readyz",
    "/metrics",
    "/",
    "/dashboard/page.js",
    "/dashboard/style.css",
    "/dashboard/data",
    "/dashboard/view",
];

/// The least role that may call `path`, as docs/security.md has it. It is derived from the method's
/// name, independently of the member's own table. An unknown name counts as a change that needs an admin.
fn least_role(path: &str) -> Option<&'static str> {
    let (service, method) = path.rsplit_once('/').unwrap();
    let reads = [
        "Get",
        "List",
        "Describe",
        "Wait",
        "Explain",
        "Watch",
        "Read",
        "Inspect",
        "ServerReflection",
    ];
    let etcd_reads = [
        "Range",
        "Txn",
        "LeaseTimeToLive",
        "LeaseLeases",
        "MemberList",
        "Status",
        "RangeStream",
        "Alarm",
        "AuthStatus",
        "Leader",
        "Observe",
    ];
    let writes = [
        "Attach",
        "Commit",
        "CommitIf",
        "ReportUsage",
        "Write",
        "RenewLease",
        "Put",
        "DeleteRange",
    ];
    Some(match (service, method) {
        ("", "healthz" | "readyz") | ("/grpc.health.v1.Health", _) | (_, "Authenticate") => {
            return None;
        }
        ("/shardwright.peer.v1.Peer", _) => "peer",
        ("" | "/dashboard", _) => "read-only",
        _ if reads.iter().any(|verb| method.starts_with(verb)) || etcd_reads.contains(&method) => {
            "read-only"
        }
        _ if writes.contains(&method)
            || service == "/etcdserverpb.Lease"
            || service.starts_with("/v3") =>
        {
            "worker"
        }
        _ => "admin",
    })
}

fn expected(path: &str, role: Option<&str>) -> &'static str {
    let rank = |role| pki::ROLES.iter().position(|&known| known == role);
    match (least_role(path), role) {
        (Some(_), None) => "unauthenticated",
        (Some(needs), Some(has)) if rank(has) < rank(needs) => "denied",
        _ => "served",
    }
}

fn grpc_verdict(response: &Response) -> &str {
    let refused = response.headers.get("shardwright-refused");
    match (
        refused.map(|reason| reason.to_str().unwrap()),
        response.code(),
    ) {
        (Some(reason @ "denied"), Code::PermissionDenied) => reason,
        // etcd's code for a missing credential is the second.
        (Some(reason @ "unauthenticated"), Code::Unauthenticated | Code::InvalidArgument) => reason,
        (Some(_), _) | (None, Code::Unimplemented) => "something else",
        (None, _) => "served",
    }
}

fn http_verdict(response: &Response) -> &str {
    match response.status.as_u16() {
        200 => "served",
        401 => "unauthenticated",
        403 => "denied",
        _ => "something else",
    }
}

#[test]
fn each_caller_is_served_exactly_what_its_role_allows() {
    let (cluster, authority) = pki::secured(1, "");
    authority.issue(&cluster, "roleless", "accounts");
    let tls = |identity| cluster.https("m1", "ca.pem", identity);
    let bad = pki::token("unknown");
    let mut callers = vec![
        ("nothing", None, tls(None)),
        ("a bad token", None, tls(None).bearer(&bad)),
        ("an empty token", None, tls(None).bearer("")),
        (
            "a bad etcd token",
            None,
            tls(None).header("token", bad.clone()),
        ),
        (
            "a bad password",
            None,
            tls(None).header("authorization", "Basic bWU6bm8=".into()),
        ),
        (
            "a bad token beside a good certificate",
            None,
            tls(Some("peer")).bearer(&bad),
        ),
        (
            "a certificate that names no role",
            None,
            tls(Some("roleless")),
        ),
    ];
    for role in pki::ROLES {
        callers.push(("a token", Some(role), tls(None).bearer(&pki::token(role))));
        callers.push((
            "an etcd token",
            Some(role),
            tls(None).header("token", pki::token(role)),
        ));
        callers.push(("a certificate", Some(role), tls(Some(role))));
    }
    let rpcs = rpcs();
    assert!(rpcs.len() > 70, "{}", rpcs.len());
    for (credential, role, caller) in &callers {
        for path in rpcs.keys() {
            let response = caller.call_empty(path).expect(path);
            assert_eq!(
                grpc_verdict(&response),
                expected(path, *role),
                "{path}, {credential} of {role:?}: {response:?}"
            );
        }
        for path in ROUTES {
            let response = caller.get(path).expect(path);
            assert_eq!(
                http_verdict(&response),
                expected(path, *role),
                "{path}, {credential} of {role:?}"
            );
        }
    }

    pki::Authority::new("first").issue(&cluster, "forged", "peer");
    assert!(tls(Some("forged")).get("/metrics").is_none());
    let clear = cluster.http("m1").bearer(&pki::token("peer"));
    for path in rpcs.keys() {
        assert_eq!(
            grpc_verdict(&clear.call_empty(path).expect(path)),
            "unauthenticated",
            "{path}"
        );
    }
}

/// One field of a protobuf message.
pub(super) fn field(tag: u8, bytes: &[u8]) -> Vec<u8> {
    [&[tag << 3 | 2, u8::try_from(bytes.len()).unwrap()], bytes].concat()
}

#[test]
fn a_read_only_callers_transaction_may_hold_no_write_in_any_branch() {
    let (cluster, _) = pki::secured(1, "");
    let (on_success, on_failure, nested) = (2, 3, 4);
    let [get, put, delete] = [1, 2, 3].map(|op| field(op, &field(1, b"key")));
    let call = |role, path, message: &[u8]| {
        let caller = cluster.https("m1", "ca.pem", Some(role));
        caller.call(path, message).unwrap().code()
    };
    let txn = |role, message: &[u8]| call(role, "/etcdserverpb.KV/Txn", message);
    let read = |txn: &[u8]| {
        call(
            "read-only",
            "/shardwright.store.v1.Store/Read",
            &field(2, &field(1, txn)),
        )
    };
    assert_eq!(read(&field(on_success, &get)), Code::Ok);
    assert_eq!(txn("read-only", &field(on_success, &get)), Code::Ok);
    for write in [
        field(on_success, &put),
        field(on_failure, &delete),
        field(on_success, &field(nested, &field(on_success, &put))),
    ] {
        assert_eq!(txn("read-only", &write), Code::PermissionDenied);
        assert_eq!(read(&write), Code::InvalidArgument);
        assert_eq!(txn("worker", &write), Code::Ok);
    }
}
