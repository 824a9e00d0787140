//! Posts one notice to a Webhook.

use std::sync::Arc;
use std::time::Duration;

use secrecy::ExposeSecret;
use tidemill_model::{Code, Error, Notice, NoticeFormat, Occasion, Result, Webhook};

use crate::credentials::resolve;
use crate::{Secrets, blocking};

const PATIENCE: Duration = Duration::from_secs(10);

/// Slack would take `<!channel>` in an error for a call.
fn for_slack(Notice { event, pipeline, message, .. }: &Notice) -> serde_json::Value {
    let sign = if matches!(event, Occasion::Succeeded | Occasion::Recovered) { "white_check_mark" } else { "warning" };
    let message = message.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    serde_json::json!({ "text": format!(":{sign}: {}/{}: {message}", pipeline.workspace, pipeline.name), "mrkdwn": false })
}

/// An error has the code `invalid_argument` if the notice itself was refused. No error shows the URL.
pub async fn notify(webhook: Webhook, (id, notice): (i64, &Notice), secrets: Arc<dyn Secrets>) -> Result<()> {
    let failure = |error: reqwest::Error| Error::new(Code::Unavailable, tidemill_sync::causes(&error.without_url()));
    let body = if webhook.format == NoticeFormat::Slack { for_slack(notice) } else { serde_json::json!(notice) };
    let request = blocking(move || {
        let client = reqwest::Client::builder()
            .redirect(reqwest::redirect::Policy::none())
            .timeout(PATIENCE)
            .user_agent("tidemill");
        let request = client.build().map_err(failure)?.post(resolve(&webhook.url, &*secrets)?.expose_secret().trim());
        webhook.headers.iter().try_fold(request, |request, (name, value)| {
            Ok(request.header(name, resolve(value, &*secrets)?.expose_secret()))
        })
    });
    let request = request.await?.header("tidemill-delivery", id).json(&body);
    let status = request.send().await.map_err(failure)?.status();
    let code = if [400, 413, 422].contains(&status.as_u16()) { Code::InvalidArgument } else { Code::Unavailable };
    status.is_success().ok_or_else(|| Error::new(code, format!("it answered {status}")))
}
