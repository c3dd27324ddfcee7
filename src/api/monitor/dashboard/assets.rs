//! The dashboard's routes and its security headers.

use axum::Router;
use axum::middleware::map_response;
use axum::response::Response;
use axum::routing::get;
use http::HeaderValue;
use http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};

use super::{data, view};
use crate::api::monitor::Monitor;

/// With trusted types, the browser refuses to turn any string into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
                      img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
                      require-trusted-types-for 'script'";

/// Each also needs its path in `security::rules::HTTP`.
#[rustfmt::skip]
const FILES: &[(&str, &str, &str)] = &[
    ("/", "html", include_str!("page/index.html")),
    ("/dashboard/style.css", "css", include_str!("page/style.css")),
    ("/dashboard/page.js", "javascript", include_str!("page/page.js")),
    ("/dashboard/dom.js", "javascript", include_str!("page/dom.js")),
    ("/dashboard/parts.js", "javascript", include_str!("page/parts.js")),
    ("/dashboard/address.js", "javascript", include_str!("page/address.js")),
    ("/dashboard/freshness.js", "javascript", include_str!("page/freshness.js")),
    ("/dashboard/overview.js", "javascript", include_str!("page/overview.js")),
    ("/dashboard/nodes.js", "javascript", include_str!("page/nodes.js")),
    ("/dashboard/collections.js", "javascript", include_str!("page/collections.js")),
    ("/dashboard/services.js", "javascript", include_str!("page/services.js")),
    ("/dashboard/activity.js", "javascript", include_str!("page/activity.js")),
];

pub(crate) fn routes() -> Router<Monitor> {
    let mut router = Router::new()
        .route("/dashboard/view", get(view::serve))
        .route("/dashboard/data", get(data::serve));
    for &(path, kind, text) in FILES {
        let headers = [(CONTENT_TYPE, format!("text/{kind}; charset=utf-8"))];
        router = router.route(path, get(move || async move { (headers, text) }));
    }
    router.layer(map_response(add_security_headers))
}

async fn add_security_headers(mut response: Response) -> Response {
    for (name, value) in [
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (CACHE_CONTROL, "no-store"),
    ] {
        response
            .headers_mut()
            .insert(name, HeaderValue::from_static(value));
    }
    response
}
