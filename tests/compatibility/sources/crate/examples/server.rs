//! An HTTP server on tokio, with timers, the blocking pool and children. SIGTERM ends it.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::process::Command;
use tokio::signal::unix::{SignalKind, signal};

static REQUESTS: AtomicU64 = AtomicU64::new(0);

async fn answer(request: &str) -> io::Result<Vec<u8>> {
    match REQUESTS.fetch_add(1, Relaxed) % 100 {
        _ if request.contains("/child") => Ok(Command::new("echo").arg("child").output().await?.stdout),
        0 => tokio::fs::read("page").await,
        turn => {
            if turn == 1 {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
            Ok(request.into())
        }
    }
}

async fn converse(mut stream: TcpStream) -> io::Result<()> {
    let (reader, mut writer) = stream.split();
    let mut lines = BufReader::new(reader).lines();
    while let Some(request) = lines.next_line().await? {
        while lines.next_line().await?.is_some_and(|header| !header.is_empty()) {}
        let body = answer(&request).await?;
        let head = format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", body.len());
        writer.write_all(&[head.into_bytes(), body].concat()).await?;
    }
    Ok(())
}

#[tokio::main(worker_threads = 4)]
async fn main() -> io::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let listener = TcpListener::bind(std::env::args().nth(1).expect("an address")).await?;
    println!("{}", std::process::id());
    loop {
        tokio::select! {
            accepted = listener.accept() => drop(tokio::spawn(converse(accepted?.0))),
            _ = terminate.recv() => return Ok(println!("{REQUESTS:?} requests")),
        }
    }
}
