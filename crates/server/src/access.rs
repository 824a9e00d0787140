//! Who is calling, and in which workspace.

use std::sync::Arc;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use axum::extract::{FromRequestParts, Path, Request, State};
use axum::http::header;
use axum::http::request::Parts;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json, RequestPartsExt};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use tidemill_app::{App, Workspace};
use tidemill_model::{Code, Error, Name, Result};

use crate::Failure;

/// What the ledger calls whoever made a request.
#[derive(Clone)]
pub(crate) struct Caller(pub &'static str);

pub(crate) async fn require_token(State(token): State<SecretString>, mut request: Request, next: Next) -> Response {
    let given = request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let is_ours = |given: &str| verify_slices_are_equal(given.as_bytes(), token.expose_secret().as_bytes()).is_ok();
    if given.is_some_and(|(scheme, given)| scheme.eq_ignore_ascii_case("bearer") && is_ours(given)) {
        request.extensions_mut().insert(Caller("admin"));
        return next.run(request).await;
    }
    let error = Error::new(Code::Unauthenticated, "the token is missing or wrong")
        .remedy("it is the file `token` in the server's home; give it as TIDEMILL_TOKEN, or as a bearer token");
    ([(header::WWW_AUTHENTICATE, "Bearer")], Failure { error }).into_response()
}

/// The workspace of a request's path, as its caller may use it.
#[derive(Clone)]
pub(crate) struct Scope(Workspace);

impl FromRequestParts<Arc<App>> for Scope {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Response> {
        #[derive(Deserialize)]
        struct Params {
            workspace: Name,
        }
        let (Path(Params { workspace }), Extension(Caller(caller))) =
            parts.extract::<(Path<_>, Extension<_>)>().await?;
        Ok(Self(app.workspace(workspace, caller)))
    }
}

impl Scope {
    /// Use cases block, so each gets a thread.
    pub async fn answer<T: Send + 'static>(
        self,
        ask: impl FnOnce(&Workspace) -> Result<T> + Send + 'static,
    ) -> Result<Json<T>, Failure> {
        Ok(Json(tokio::task::spawn_blocking(move || ask(&self.0)).await.map_err(Error::internal)??))
    }
}
