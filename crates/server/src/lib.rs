//! The HTTP API: a thin adapter over [`tidemill_app`].

mod access;
mod failure;
mod routes;

use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::http::HeaderValue;
use axum::middleware::{from_fn_with_state, map_response};
use axum::response::Response;
use axum::routing::get;
use axum::{Extension, Router};
use secrecy::SecretString;
use tidemill_app::{App, VERSION};

pub use failure::Failure;

/// Every response says which version made it.
pub const VERSION_HEADER: &str = "tidemill-version";

/// The largest apply, with room for JSON's escapes.
const MOST_BODY_BYTES: usize = 160 << 20;

/// The API for the network. All but the health probes need `token`.
pub fn router(app: Arc<App>, token: SecretString) -> Router {
    let guarded = api(app).layer(from_fn_with_state(token, access::require_token));
    let probe = get(|| async { "ok\n" });
    guarded.route("/healthz", probe.clone()).route("/readyz", probe).layer(map_response(finish))
}

/// The same API for a caller in this process, who could open the home's files anyway.
pub fn local_router(app: Arc<App>) -> Router {
    api(app).layer(Extension(access::Caller("local"))).layer(map_response(finish))
}

fn api(app: Arc<App>) -> Router {
    let routes = Router::new().nest("/v1/workspaces/{workspace}", routes::in_workspace());
    routes.layer(DefaultBodyLimit::max(MOST_BODY_BYTES)).with_state(app)
}

async fn finish(response: Response) -> Response {
    let mut response = failure::in_our_form(response).await;
    response.headers_mut().insert(VERSION_HEADER, HeaderValue::from_static(VERSION));
    response
}
