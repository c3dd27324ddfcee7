//! Certificates and tokens for tests, and a cluster that uses them.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use super::cluster::Cluster;

pub const ROLES: [&str; 4] = ["read-only", "worker", "admin", "peer"];
pub const SERVE_TLS: &str = "--tls-ca ca.pem --tls-cert peer.pem --tls-key peer.key";

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub fn new(name: &str) -> Self {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// Writes `NAME.pem` and `NAME.key`, good for loopback, with `unit` as the OU.
    pub fn issue(&self, cluster: &Cluster, name: &str, unit: &str) {
        let mut params = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
        params
            .distinguished_name
            .push(DnType::OrganizationalUnitName, unit);
        let key = KeyPair::generate().unwrap();
        let certificate = params.signed_by(&key, &self.0).unwrap();
        cluster.write(&format!("{name}.pem"), certificate.pem());
        cluster.write(&format!("{name}.key"), key.serialize_pem());
    }
}

pub fn token(role: &str) -> String {
    format!("{role}-0123456789abcdef")
}

/// Writes `ca.pem`, `tokens`, and for each role `ROLE.pem`, `ROLE.key` and `ROLE.token`.
pub fn write_credentials(cluster: &Cluster) -> Authority {
    let authority = Authority::new("first");
    cluster.write("ca.pem", authority.pem());
    for role in ROLES {
        authority.issue(cluster, role, role);
        cluster.write(&format!("{role}.token"), token(role));
    }
    let lines = ROLES.map(|role| format!("{role} {}\n", token(role)));
    cluster.write("tokens", lines.concat());
    authority
}

/// Members that take both certificates and tokens. Commands use the admin's token.
pub fn secured(members: usize, server_args: &str) -> (Cluster, Authority) {
    let cluster = Cluster::new(members)
        .server_args(format!(
            "{SERVE_TLS} --tls-client-ca ca.pem --tokens-file tokens"
        ))
        .server_args(server_args)
        .client_env("SHARDWRIGHT_TLS_CA", "ca.pem")
        .client_env("SHARDWRIGHT_TOKEN", &token("admin"));
    let authority = write_credentials(&cluster);
    (cluster.started(), authority)
}
