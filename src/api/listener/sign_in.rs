//! What a person at the dashboard is told about a missing or a wrong token.
//!
//! A browser that is challenged for a password asks for one without saying why, and shows the response only if that is
//! cancelled. So a wrong token gets no such challenge, until its user asks to try again.

use http::header::{ACCEPT, CONTENT_SECURITY_POLICY, CONTENT_TYPE, WWW_AUTHENTICATE};
use http::{HeaderValue, StatusCode};
use tonic::body::Body;

use super::rejection::Rejection;
use super::services::{Request, Response};

/// `None` for any request but the dashboard's, and for any other rejection.
pub(super) fn response(rejection: Rejection, request: &Request) -> Option<Response> {
    let (is_wrong, title) = match rejection {
        Rejection::NoCredential => (false, "This member needs an access token"),
        Rejection::BadToken => (true, "This member does not know that access token"),
        _ => return None,
    };
    let accept = request.headers().get(ACCEPT);
    let wants_html = accept.is_some_and(|value| value.as_bytes().starts_with(b"text/html"));
    let (prompts, kind, body) = match request.uri().path() {
        "/" if wants_html => {
            let prompts = !is_wrong || request.uri().query() == Some("sign-in");
            (prompts, "text/html; charset=utf-8", page(title))
        }
        // The page that polls this shows the text itself.
        "/dashboard/view" => (false, "text/plain; charset=utf-8", format!("{title}\n")),
        _ => return None,
    };
    let challenge = match prompts {
        true => "Basic realm=\"Shardwright\"",
        false => "Bearer realm=\"Shardwright\"",
    };
    let mut response = Response::new(Body::new(body));
    *response.status_mut() = StatusCode::UNAUTHORIZED;
    for (name, value) in [
        (CONTENT_TYPE, kind),
        (WWW_AUTHENTICATE, challenge),
        (
            CONTENT_SECURITY_POLICY,
            "default-src 'none'; style-src 'unsafe-inline'",
        ),
    ] {
        let value = HeaderValue::from_static(value);
        response.headers_mut().insert(name, value);
    }
    Some(response)
}

fn page(title: &str) -> String {
    format!(
        "<!doctype html><html lang=en><meta charset=utf-8><meta name=viewport content='width=device-width'>\
         <title>Sign in to Shardwright</title>\
         <style>:root{{color-scheme:light dark}}body{{max-width:36em;margin:15vh auto;padding:0 1em;\
         font:16px/1.5 system-ui,sans-serif}}h1{{font-size:1.4em}}</style>\
         <h1>{title}</h1>\
         <p>When the browser asks, give any user name, and as the password a token from the member's \
         <code>--tokens-file</code>. The role <code>read-only</code> is enough. A client certificate whose OU \
         names a role also works.\
         <p><a href='?sign-in'>Sign in</a></html>"
    )
}
