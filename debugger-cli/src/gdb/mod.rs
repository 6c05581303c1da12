//! `replay serve`: gdb's remote protocol.

mod attachments;
mod bytecode;
mod files;
pub mod launch;
mod monitor;
mod motion;
mod queries;
mod registers;
mod server;
mod signals;
mod wire;

use crate::messages;
use crate::opening::Opening;
use crate::status::{Failure, Status};
use clap::{ArgGroup, Args};
use retake_debugger::source::Session;
use server::Server;
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;
use wire::Sending;

#[derive(Debug, Args)]
#[command(group = ArgGroup::new("connection").required(true))]
pub struct ServeOptions {
    #[command(flatten)]
    opening: Opening,
    /// Talk over standard input and output
    #[arg(long, group = "connection")]
    stdio: bool,
    /// Wait for one client on this port of 127.0.0.1; 0 picks a free one
    #[arg(long, value_name = "N", group = "connection")]
    port: Option<u16>,
}

pub fn serve(options: &ServeOptions) -> Result<(), Failure> {
    let interrupt = Arc::default();
    let Some(port) = options.port else {
        let sending = Sending::new(io::stdout());
        let incoming = wire::receive(io::stdin(), Arc::clone(&interrupt))?;
        let trace = sending.keeping_alive(|| options.opening.trace())?;
        let (Session { mut debugger, .. }, stop) =
            sending.keeping_alive(|| options.opening.open(&trace, &interrupt))?;
        Server::new(&mut debugger, stop, sending, None).serve(&incoming);
        return Ok(());
    };
    let cannot = |error: io::Error| {
        Failure::new(
            Status::Failed,
            format_args!("cannot serve on port {port}: {error}; try another, or --port 0"),
        )
    };
    let trace = options.opening.trace()?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).map_err(cannot)?;
    let (Session { mut debugger, .. }, stop) = options.opening.open(&trace, &interrupt)?;
    let address = listener.local_addr().map_err(cannot)?;
    messages::note(format_args!("listening on {address}; in gdb, run `target remote {address}`"));
    let (client, _) = listener.accept().map_err(cannot)?;
    drop(listener);
    client.set_nodelay(true).map_err(cannot)?;
    let incoming = wire::receive(client.try_clone().map_err(cannot)?, interrupt)?;
    Server::new(&mut debugger, stop, Sending::new(client), None).serve(&incoming);
    Ok(())
}
