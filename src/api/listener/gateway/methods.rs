//! The gateway's paths, and the gRPC method of each.

use std::collections::HashMap;
use std::sync::LazyLock;

use http::header::{CONTENT_TYPE, ORIGIN};
use http::{HeaderValue, Method, StatusCode, Uri, Version};
use prost::Message;
use prost_reflect::prost_types::FileDescriptorSet;
use prost_reflect::{DescriptorPool, MethodDescriptor};
use tonic::Status;

use crate::api::listener::services::Request;

const PREFIXES: [&str; 2] = ["/v3/", "/v3beta/"];

const PATHS: [(&str, &str); 31] = [
    ("kv/range", "/etcdserverpb.KV/Range"),
    ("kv/put", "/etcdserverpb.KV/Put"),
    ("kv/deleterange", "/etcdserverpb.KV/DeleteRange"),
    ("kv/txn", "/etcdserverpb.KV/Txn"),
    ("kv/compaction", "/etcdserverpb.KV/Compact"),
    ("watch", "/etcdserverpb.Watch/Watch"),
    ("lease/grant", "/etcdserverpb.Lease/LeaseGrant"),
    ("lease/keepalive", "/etcdserverpb.Lease/LeaseKeepAlive"),
    ("lease/revoke", "/etcdserverpb.Lease/LeaseRevoke"),
    ("lease/timetolive", "/etcdserverpb.Lease/LeaseTimeToLive"),
    ("lease/leases", "/etcdserverpb.Lease/LeaseLeases"),
    ("kv/lease/revoke", "/etcdserverpb.Lease/LeaseRevoke"),
    ("kv/lease/timetolive", "/etcdserverpb.Lease/LeaseTimeToLive"),
    ("kv/lease/leases", "/etcdserverpb.Lease/LeaseLeases"),
    ("cluster/member/list", "/etcdserverpb.Cluster/MemberList"),
    ("maintenance/alarm", "/etcdserverpb.Maintenance/Alarm"),
    ("maintenance/status", "/etcdserverpb.Maintenance/Status"),
    (
        "maintenance/defragment",
        "/etcdserverpb.Maintenance/Defragment",
    ),
    ("maintenance/hash", "/etcdserverpb.Maintenance/Hash"),
    ("maintenance/hashkv", "/etcdserverpb.Maintenance/HashKV"),
    ("maintenance/snapshot", "/etcdserverpb.Maintenance/Snapshot"),
    (
        "maintenance/transfer-leadership",
        "/etcdserverpb.Maintenance/MoveLeader",
    ),
    ("auth/authenticate", "/etcdserverpb.Auth/Authenticate"),
    ("auth/status", "/etcdserverpb.Auth/AuthStatus"),
    ("lock/lock", "/v3lockpb.Lock/Lock"),
    ("lock/unlock", "/v3lockpb.Lock/Unlock"),
    ("election/campaign", "/v3electionpb.Election/Campaign"),
    ("election/proclaim", "/v3electionpb.Election/Proclaim"),
    ("election/leader", "/v3electionpb.Election/Leader"),
    ("election/observe", "/v3electionpb.Election/Observe"),
    ("election/resign", "/v3electionpb.Election/Resign"),
];

/// The gRPC metadata that a gateway's client may send, and the header that carries each.
const METADATA: [(&str, &str); 3] = [
    ("authorization", "grpc-metadata-authorization"),
    ("hasleader", "grpc-metadata-hasleader"),
    ("token", "grpc-metadata-token"),
];

static METHODS: LazyLock<HashMap<&str, (Uri, MethodDescriptor)>> = LazyLock::new(|| {
    let valid = "the descriptors were checked when they were compiled";
    let descriptors: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
    let mut files = FileDescriptorSet::decode(descriptors).expect(valid);
    files.file.retain(|file| file.name().starts_with("etcd/"));
    let pool = DescriptorPool::from_file_descriptor_set(files).expect(valid);
    let mut methods = HashMap::new();
    for service in pool.services() {
        for method in service.methods() {
            let name = format!("/{}/{}", service.full_name(), method.name());
            for (path, grpc) in PATHS.into_iter().filter(|(_, grpc)| *grpc == name) {
                methods.insert(path, (Uri::from_static(grpc), method.clone()));
            }
        }
    }
    methods
});

fn after_prefix(path: &str) -> Option<&str> {
    PREFIXES.iter().find_map(|prefix| path.strip_prefix(prefix))
}

pub(in crate::api::listener) fn is_gateway_path(path: &str) -> bool {
    after_prefix(path).is_some()
}

/// Rewrites the head of a request as that of a gRPC call. The method, which stays in its extensions, marks its body
/// as JSON.
pub(in crate::api::listener) fn to_grpc(
    request: &mut Request,
) -> Result<MethodDescriptor, (StatusCode, Status)> {
    let found = after_prefix(request.uri().path()).and_then(|path| METHODS.get(path));
    let Some((uri, method)) = found else {
        let status = Status::unimplemented("this member serves no call of etcd's at that path");
        return Err((StatusCode::NOT_IMPLEMENTED, status));
    };
    if request.method() != Method::POST {
        let status = Status::unimplemented("Method Not Allowed");
        return Err((StatusCode::NOT_IMPLEMENTED, status));
    }
    // Prevents cross-site request forgery. The gateway takes any content type, so any web page could post to it with
    // its user's credentials, but a browser always names the page's origin.
    if request.headers().contains_key(ORIGIN) {
        let status = Status::permission_denied("the gateway takes no requests from web pages");
        return Err((StatusCode::FORBIDDEN, status));
    }
    (*request.uri_mut(), *request.version_mut()) = (uri.clone(), Version::HTTP_2);
    let headers = request.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    for (name, header) in METADATA {
        if let Some(value) = headers.remove(header) {
            headers.insert(name, value);
        }
    }
    request.extensions_mut().insert(method.clone());
    Ok(method.clone())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_path_names_a_method() {
        assert_eq!(METHODS.len(), PATHS.len());
    }
}
