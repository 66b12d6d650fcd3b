//! Carries bollard's requests, and mends them on the way.

use std::io;
use std::sync::Arc;

use bollard::{BollardRequest, ClientVersion};
use http_body_util::BodyExt;
use hyper::Response;
use hyper::body::Incoming;
use rekind_plugin_api::support::http::Client;
use rekind_plugin_api::{Error, ErrorKind, Result};

use super::REPLY_LIMIT;
use super::dial::Dialer;
use crate::error::translate;

/// A client that speaks this version of the API.
pub(super) fn api(http: Arc<Client<Dialer>>, version: ClientVersion) -> Result<bollard::Docker> {
    let transport = move |request| {
        let http = Arc::clone(&http);
        async move { send(&http, version, request).await.map_err(|it| io::Error::other(it).into()) }
    };
    let (base, limit) = (Some("http://docker"), REPLY_LIMIT.as_secs());
    bollard::Docker::connect_with_custom_transport(transport, base, limit, &version)
        .map_err(translate)
}

async fn send(
    http: &Client<Dialer>,
    version: ClientVersion,
    mut request: BollardRequest,
) -> Result<Response<Incoming>> {
    if let Some(login) = request.headers_mut().get_mut("x-registry-auth") {
        // bollard writes plain base64, and the daemon silently drops what is not URL-safe.
        let text = login.to_str().unwrap_or_default().replace('+', "-").replace('/', "_");
        *login = text.parse().map_err(|_| Error::other("cannot encode the login"))?;
        login.set_sensitive(true);
    }
    // bollard leaves the version out, which would get replies newer than its types.
    let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
    let target = format!("/v{version}{path}");
    http.send(&target, request.map(BodyExt::boxed_unsync)).await.map_err(|mut error| {
        if error.kind == ErrorKind::Unavailable {
            let cause = std::mem::replace(&mut error.message, "Docker stopped answering".into());
            error.causes.insert(0, cause);
        }
        error
    })
}
