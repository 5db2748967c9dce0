//! `GET /status` on loopback. Nothing can be decided here: any user of the machine can connect.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::net::IpAddr;
use std::time::Duration;

use hyper::header::{CACHE_CONTROL, CONTENT_TYPE, HOST, HeaderValue};
use hyper::http::uri::Authority;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::api::Handle;
use crate::config::Http;
use crate::model::Health;
use crate::text;

pub const NAME: &str = "http";

/// Past this limit the oldest connection is closed, so that idle clients cannot block new ones.
const MAX_CONNECTIONS: usize = 32;
const MAX_REQUEST: usize = 16 << 10;
const MAX_TIME: Duration = Duration::from_secs(5);

/// Returns when it is told to stop, or cannot listen.
pub async fn run(mut handle: Handle, config: Http) {
    let address = config.addr.clone();
    let failing = |why: String| {
        let why = format!("cannot listen on {address}: {why}; change emit.http.addr");
        handle.reporter.set_health(NAME, Health::failing(why));
    };
    let bound = match config.address() {
        Ok(address) => TcpListener::bind(address).await,
        // Only a config edit can fix this, so there is no retry.
        Err(why) => {
            failing(why.into());
            let _ = handle.stopping.changed().await;
            return;
        }
    };
    let listener = match bound {
        Ok(listener) => listener,
        Err(error) => return failing(error.to_string()),
    };
    let bound = listener.local_addr().map_or(address, |bound| bound.to_string());
    handle.reporter.set_health(NAME, Health::ok(format!("http://{bound}/status")));
    let mut connections = VecDeque::<AbortOnDropHandle<()>>::new();
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            _ = handle.stopping.changed() => return,
        };
        let Ok((stream, _)) = accepted else {
            sleep(Duration::from_millis(200)).await;
            continue;
        };
        connections.retain(|connection| !connection.is_finished());
        connections.truncate(MAX_CONNECTIONS - 1);
        connections.push_front(AbortOnDropHandle::new(tokio::spawn(serve(stream, handle.clone()))));
        // Lets accepted connections run, so that a burst does not evict its own first clients.
        tokio::task::yield_now().await;
    }
}

async fn serve(stream: TcpStream, handle: Handle) {
    let service =
        service_fn(|request| std::future::ready(Ok::<_, Infallible>(respond(&request, &handle))));
    let mut builder = http1::Builder::new();
    let connection = builder
        .keep_alive(false)
        .half_close(true)
        .max_buf_size(MAX_REQUEST)
        .serve_connection(TokioIo::new(stream), service);
    let _ = timeout(MAX_TIME, connection).await;
}

fn respond<B>(request: &Request<B>, handle: &Handle) -> Response<String> {
    let hosts = request
        .headers()
        .get_all(HOST)
        .iter()
        .map(|host| Authority::try_from(host.as_bytes()).ok());
    let mut hosts = hosts.chain(request.uri().authority().cloned().map(Some));
    // A web page can point its own name at 127.0.0.1, but cannot change the Host that it sends.
    let (status, kind, body) = if !hosts.all(|host| host.is_some_and(|host| is_local(host.host())))
    {
        (StatusCode::FORBIDDEN, "text/plain", "foreign host".into())
    } else if request.method() == Method::GET && request.uri().path() == "/status" {
        let json = serde_json::to_string(&*handle.snapshot.borrow()).unwrap_or_default();
        (StatusCode::OK, "application/json", text::inert_json(json))
    } else {
        (StatusCode::NOT_FOUND, "text/plain", "not found".into())
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    for (name, value) in [(CONTENT_TYPE, kind), (CACHE_CONTROL, "no-store")] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

fn is_local(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
}
