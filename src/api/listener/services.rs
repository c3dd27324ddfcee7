//! The routing table: maps a request's path to its handler and its rule.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, OnceLock};

use futures::future::BoxFuture;
use prometheus_client::metrics::histogram::Histogram;
use tonic::body::Body;
use tonic::server::NamedService;
use tower::Service;
use xxhash_rust::xxh3::Xxh3DefaultBuilder;

use crate::api::audit::Auditor;
use crate::api::security::rules::{self, Rule};

pub(super) type Request = http::Request<Body>;
pub(super) type Response = http::Response<Body>;
type ResponseFuture = BoxFuture<'static, Result<Response, Infallible>>;
type Handler = Arc<dyn Fn(Request) -> ResponseFuture + Send + Sync>;

/// What a member serves.
#[derive(Default)]
pub(crate) struct Services {
    /// A fast hash is safe here: callers never insert paths, so they cannot cause collisions.
    routes: HashMap<String, Route, Xxh3DefaultBuilder>,
    pub(super) auditor: Option<Auditor>,
}

pub(super) struct Route {
    pub path: String,
    pub rule: Rule,
    pub grpc: bool,
    pub handler: Handler,
    /// Its series in the metrics, looked up once.
    pub seconds: OnceLock<Histogram>,
}

impl Route {
    /// Whether it stands for the methods of a service that have no rule of their own.
    pub(super) fn is_other_methods(&self) -> bool {
        self.grpc && self.path.ends_with('/')
    }
}

impl Services {
    /// Has refused calls recorded in the history.
    pub(crate) fn audited_by(mut self, auditor: Auditor) -> Self {
        self.auditor = Some(auditor);
        self
    }

    /// Adds a generated gRPC server. Those are always ready, and cheap to clone.
    pub(crate) fn add_service<S>(mut self, service: S) -> Self
    where
        S: Service<Request, Response = Response, Error = Infallible, Future = ResponseFuture>,
        S: NamedService + Clone + Send + Sync + 'static,
    {
        let handler: Handler = Arc::new(move |request| service.clone().call(request));
        for (method, rule) in rules::of_service(S::NAME) {
            self.insert(format!("/{}/{method}", S::NAME), rule, true, &handler);
        }
        let others = rules::of_other_methods(S::NAME);
        self.insert(format!("/{}/", S::NAME), others, true, &handler);
        self
    }

    /// Adds the plain HTTP routes. A route without an entry in [`rules::HTTP`] is not served.
    pub(crate) fn add_http(mut self, router: axum::Router) -> Self {
        let handler: Handler = Arc::new(move |request| {
            let response = router.clone().call(request);
            Box::pin(async move { Ok(response.await?.map(Body::new)) })
        });
        for &(path, rule) in rules::HTTP {
            self.insert(path.to_owned(), rule, false, &handler);
        }
        self
    }

    fn insert(&mut self, path: String, rule: Rule, grpc: bool, handler: &Handler) {
        let route = Route {
            path: path.clone(),
            rule,
            grpc,
            handler: handler.clone(),
            seconds: OnceLock::new(),
        };
        self.routes.insert(path, route);
    }

    /// The names of the gRPC services added so far.
    pub(crate) fn names(&self) -> Vec<String> {
        let name = |path: &String| Some(path.strip_prefix('/')?.strip_suffix('/')?.to_owned());
        self.routes.keys().filter_map(name).collect()
    }

    pub(super) fn find(&self, path: &str) -> Option<&Route> {
        self.routes.get(path).or_else(|| {
            let service = self.routes.get(&path[..=path.rfind('/')?])?;
            service.grpc.then_some(service)
        })
    }
}
