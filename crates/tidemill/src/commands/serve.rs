//! `serve`.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use axum::serve::ListenerExt;
use serde_json::json;
use tidemill_app::{App, Home, Remote};
use tidemill_model::{Error, Result};
use tidemill_runner::Runner;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use tracing_appender::non_blocking::NonBlockingBuilder;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::debug_fn;
use tracing_subscriber::prelude::*;

use crate::cli::{Global, Serve};
use crate::client::Client;
use crate::output::{Output, printable};
use crate::signals::Signals;

/// Threads for requests, beside the one that each sync holds.
const REQUEST_THREADS: usize = 256;
const QUEUED_LOG_LINES: usize = 16 << 10;
/// How long answers that are under way get once the last run has ended.
const LAST_ANSWERS: Duration = Duration::from_secs(1);

/// Lines are dropped rather than let a reader who has stalled hold up the scheduler. Dropping the result flushes them.
pub fn start_log(is_json: bool) -> impl Drop {
    let (log, flush) = NonBlockingBuilder::default().buffered_lines_limit(QUEUED_LOG_LINES).finish(std::io::stderr());
    let logger =
        tracing_subscriber::fmt().with_writer(log).with_ansi(false).with_target(false).log_internal_errors(false);
    // The other fields only repeat parts of the message.
    let only_message =
        debug_fn(
            |line, field, value| {
                if field.name() == "message" { write!(line, "{}", printable(&format!("{value:?}"))) } else { Ok(()) }
            },
        );
    let ours = Targets::new().with_target("tidemill", tracing::Level::INFO);
    if is_json {
        logger.json().flatten_event(true).finish().with(ours).init()
    } else {
        logger.fmt_fields(only_message).finish().with(ours).init()
    }
    flush
}

pub fn runtime(slots: NonZeroUsize) -> Result<Runtime> {
    Runner::allow_many_files();
    let threads = slots.get().saturating_add(REQUEST_THREADS).min(1 << 20);
    Ok(tokio::runtime::Builder::new_multi_thread().enable_all().max_blocking_threads(threads).build()?)
}

pub fn serve(global: &Global, options: &Serve, out: &mut Output) -> Result<()> {
    let _log = start_log(global.json);
    let home = Home::at(&global.home);
    home.refuse_if_served()?;
    let files = crate::files::read(&options.paths)?;
    let runtime = runtime(options.slots)?;
    let listener = runtime.block_on(TcpListener::bind(options.listen)).map_err(|error| {
        Error::precondition(format!("can't listen on {}: {error}", options.listen)).remedy("choose another --listen")
    })?;
    let remote = runtime.block_on(super::workers::remote(global, options))?;
    let app = crate::connectors::app(home.clone(), global.state.as_deref())?;
    global.state.iter().filter(|url| !url.is_empty()).try_for_each(|url| app.remember(&url.as_str().into()))?;
    if !options.paths.is_empty() {
        let client = Client::within(app.clone(), global.workspace.clone())?;
        let apply = || client.post::<Vec<_>>("apply", &json!({ "files": files }));
        // Another server that starts at the same moment may take the lead first.
        let applied = apply().or_else(|error| if error.is_passing() { apply() } else { Err(error) })?;
        super::documents::report(&applied, out).and_then(|()| out.flush())?;
    }
    drop(files);
    let served = runtime.block_on(until_stopped(app, &home, listener, (global, options, remote)));
    runtime.shutdown_background();
    served
}

async fn until_stopped(
    app: Arc<App>,
    home: &Home,
    listener: TcpListener,
    (global, options, remote): (&Global, &Serve, Option<Remote>),
) -> Result<()> {
    let (address, token, mut signals) = (listener.local_addr()?, home.issue_token()?, Signals::catch()?);
    let mut writer = app.serve(options.slots.get(), address, remote)?;
    let (close, closed) = tokio::sync::oneshot::channel::<()>();
    let listener = listener.tap_io(|connection| _ = connection.set_nodelay(true));
    let gate = tidemill_server::Gate::new(app, &token, options.hosts.clone());
    let api = axum::serve(listener, tidemill_server::router(gate.clone())?);
    let api = tokio::spawn(api.with_graceful_shutdown(async { _ = closed.await }).into_future());
    tracing::info!("ready at http://{address}; the API's token is in {}", home.dir().join("token").display());
    let url = home.server()?.map_or_default(|server| server.url);
    // A log in JSON is for a collector, which many people can read.
    if !global.json {
        tracing::info!("for half an hour, this signs you in to the console: {url}{}", gate.sign_in_path());
    }
    if !address.ip().is_loopback() {
        tracing::warn!("other machines can reach the API, and it is plain HTTP; put a TLS proxy in front of it");
    }
    let ended = loop {
        tokio::select! {
            ended = writer.ended() => break ended,
            () = signals.next() => {
                tracing::info!("shutting down; another signal stops all runs at once");
                writer.shut_down();
            }
        }
    };
    drop(close);
    _ = tokio::time::timeout(LAST_ANSWERS, api).await;
    ended
}
