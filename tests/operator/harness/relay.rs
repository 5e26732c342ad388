//! A TCP relay in front of a real server. It can play an HTTP proxy, and a middlebox that stops forwarding.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::{
    io::{self, AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    task::JoinSet,
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

#[derive(Default)]
struct RelayState {
    /// For each connection, the head of its CONNECT request, or nothing if it began with TLS.
    heads: Vec<String>,
    silence: CancellationToken,
}

pub struct Relay {
    /// As `host:port`.
    pub address: String,
    state: Arc<Mutex<RelayState>>,
    _server: AbortOnDropHandle<()>,
}

impl Relay {
    /// Every connection goes to `upstream`, whichever host a CONNECT request names.
    pub async fn start(upstream: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let upstream = upstream.trim_start_matches("https://").to_owned();
        let state = Arc::new(Mutex::new(RelayState::default()));
        let shared = state.clone();
        let server = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(relay(client, upstream.clone(), shared.clone()));
            }
        });
        Self { address, state, _server: AbortOnDropHandle::new(server) }
    }

    /// The connections that are open now stay open, and forward nothing more. New ones work.
    pub fn silence_open_connections(&self) {
        std::mem::take(&mut self.state.lock().silence).cancel();
    }

    /// No connection forwards anything from now on.
    pub fn silence_all(&self) {
        self.state.lock().silence.cancel();
    }

    /// One entry for each connection so far: the head of its CONNECT request, if it sent one.
    pub fn heads(&self) -> Vec<String> {
        self.state.lock().heads.clone()
    }
}

async fn relay(client: TcpStream, upstream: String, state: Arc<Mutex<RelayState>>) -> io::Result<()> {
    let silence = state.lock().silence.clone();
    let mut client = BufReader::new(client);
    let mut head = String::new();
    if client.fill_buf().await?.starts_with(b"C") {
        while client.read_line(&mut head).await? > "\r\n".len() {}
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    }
    state.lock().heads.push(head);
    let mut server = TcpStream::connect(upstream).await?;
    tokio::select! {
        biased;
        // Reading on keeps TCP healthy: every byte is acknowledged, and none arrives.
        () = silence.cancelled() => io::copy(&mut client, &mut io::sink()).await.map(drop),
        ended = io::copy_bidirectional(&mut client, &mut server) => ended.map(drop),
    }
}
