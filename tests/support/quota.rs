//! A dummy subscription, and a loopback proxy that serves its usage over TLS.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use rustls::pki_types::PrivateKeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};

use super::home::Home;

pub fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}

/// For a server of this name. Also gives the certificate as PEM.
#[expect(deprecated, reason = "ring, as in the daemon")]
pub fn tls(name: &str) -> (Arc<ServerConfig>, String) {
    let made = rcgen::generate_simple_self_signed([name.into()]).unwrap();
    let key = PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
    (
        Arc::new(
            ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into())
                .with_safe_default_protocol_versions()
                .unwrap()
                .with_no_client_auth()
                .with_single_cert(vec![made.cert.der().clone()], key)
                .unwrap(),
        ),
        made.cert.pem(),
    )
}

pub fn log_in(home: &Home) {
    let login = json!({"accessToken": "dummy", "refreshToken": "dummy", "expiresAt": 4_102_444_800_000_i64,
        "scopes": ["user:inference", "user:profile"], "subscriptionType": "max"});
    home.write(".claude/.credentials.json", &json!({"claudeAiOauth": login}).to_string());
    let id = "11111111-1111-4111-8111-111111111111";
    let account =
        json!({"accountUuid": id, "organizationUuid": id, "emailAddress": "dev@example.com"});
    home.write(".claude.json", &json!({"oauthAccount": account}).to_string());
}

/// The reply, or null for a 429, and how many were asked for.
#[derive(Clone)]
pub struct Quota(Arc<Mutex<(Value, usize)>>);

impl Quota {
    pub fn start(home: &mut Home) -> Self {
        let (listener, (config, pem)) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), tls("api.anthropic.com"));
        log_in(home);
        home.set_env("HTTPS_PROXY", format!("http://{}", listener.local_addr().unwrap()));
        home.set_env("NO_PROXY", "127.0.0.1");
        home.set_env("NODE_EXTRA_CA_CERTS", home.write("proxy.pem", &pem));
        ["DISABLE_TELEMETRY", "DISABLE_AUTOUPDATER", "DISABLE_ERROR_REPORTING"]
            .iter()
            .for_each(|name| home.set_env(name, "1"));
        let quota = Self(Arc::default());
        let served = quota.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (quota, config) = (served.clone(), config.clone());
                std::thread::spawn(move || quota.serve(stream, config));
            }
        });
        quota
    }

    pub fn set(&self, five_hour: f64, resets_at: i64) {
        let window = |used: f64, at| json!({"utilization": used, "resets_at": jiff::Timestamp::from_second(at).unwrap().to_string()});
        let weekly = now() + 90_000;
        self.0.lock().unwrap().0 = json!({"five_hour": window(five_hour, resets_at), "seven_day": window(12.0, weekly), "seven_day_opus": window(3.0, weekly)});
    }

    /// The service's whole reply.
    pub fn reply(&self, reply: Value) {
        self.0.lock().unwrap().0 = reply;
    }

    pub fn refuse(&self) {
        self.0.lock().unwrap().0 = Value::Null;
    }

    pub fn requests(&self) -> usize {
        self.0.lock().unwrap().1
    }

    fn serve(&self, mut stream: TcpStream, config: Arc<ServerConfig>) -> Option<()> {
        let head = |stream: &mut dyn Read| -> Vec<_> {
            BufReader::new(stream)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .collect()
        };
        head(&mut stream);
        stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").ok()?;
        let mut stream = StreamOwned::new(ServerConnection::new(config).ok()?, stream);
        let (status, body) = if head(&mut stream).first()?.contains(" /api/oauth/usage") {
            let mut state = self.0.lock().unwrap();
            state.1 += 1;
            (if state.0.is_null() { 429 } else { 200 }, state.0.to_string())
        } else {
            (404, "{}".into())
        };
        write!(stream, "HTTP/1.1 {status} X\r\ncontent-type: application/json\r\ncontent-length: {}\r\nconnection: close\r\n\r\n{body}", body.len()).ok()
    }
}
