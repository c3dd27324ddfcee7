//! The dashboard's routes and its security headers.

use axum::Router;
use axum::middleware::map_response;
use axum::response::Response;
use axum::routing::get;
use http::HeaderValue;
use http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};

use super::overview;
use crate::api::monitor::Monitor;

/// With trusted types, the browser refuses to turn any string into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
                      img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
                      require-trusted-types-for 'script'";

pub(crate) fn routes() -> Router<Monitor> {
    let file = |kind: &'static str, text: &'static str| {
        let headers = [(CONTENT_TYPE, format!("text/{kind}; charset=utf-8"))];
        get(move || async move { (headers, text) })
    };
    Router::new()
        .route("/", file("html", include_str!("index.html")))
        .route(
            "/dashboard/page.js",
            file("javascript", include_str!("page.js")),
        )
        .route(
            "/dashboard/style.css",
            file("css", include_str!("style.css")),
        )
        .route("/dashboard/data", get(overview::serve))
        .layer(map_response(add_security_headers))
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
