//! `replay serve`, spoken to without gdb.

use super::tour;
use crate::harness::{Job, Run, Sandbox, wait_until};
use nix::sys::signal::Signal;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

struct Client {
    server: Job,
    stream: BufReader<TcpStream>,
}

/// Starts a server, and returns the address that it announces.
fn listen(sandbox: &Sandbox) -> (Job, String) {
    let server =
        sandbox.command("sh").args(["-c", "exec replay serve --port 0 ./trace 2>&1"]).start();
    server.wait_for_output("`\n");
    let announcement = server.stdout_so_far();
    let address = announcement.rsplit(' ').next().unwrap().trim_end_matches("`\n").to_owned();
    assert!(address.starts_with("127.0.0.1:"), "{announcement}");
    (server, address)
}

impl Client {
    fn connect(sandbox: &Sandbox) -> Self {
        let (server, address) = listen(sandbox);
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
        stream.set_nodelay(true).unwrap();
        let mut client = Self { server, stream: BufReader::new(stream) };
        assert_eq!(client.ask(b"QStartNoAckMode"), "OK");
        client
    }

    /// The next reply that is not console output.
    fn send(&mut self, bytes: &[u8]) -> String {
        self.stream.get_mut().write_all(bytes).unwrap();
        loop {
            let mut body = Vec::new();
            self.stream.skip_until(b'$').unwrap();
            self.stream.read_until(b'#', &mut body).unwrap();
            self.stream.read_exact(&mut [0; 2]).unwrap();
            body.pop();
            if !body.starts_with(b"O") || body == b"OK" {
                return String::from_utf8_lossy(&body).into_owned();
            }
        }
    }

    fn ask(&mut self, body: &[u8]) -> String {
        let sum = body.iter().fold(0u8, |sum, byte| sum.wrapping_add(*byte));
        self.send(&[b"$", body, format!("#{sum:02x}").as_bytes()].concat())
    }
}

#[test]
fn gdb_connects_to_a_port_and_fetches_the_program() {
    let sandbox = tour();
    sandbox.shell("rm tour");
    let (server, address) = listen(&sandbox);
    let commands = "-ex 'break square' -ex continue -ex 'print number' -ex 'info sharedlibrary'";
    sandbox
        .shell(&format!("gdb -q -nx -batch -ex 'target remote {address}' {commands}"))
        .shows(&["$1 = 3", "libc.so"]);
    server.wait().exits(0);
}

#[test]
fn a_malformed_packet_gets_an_error() {
    let mut client = Client::connect(&tour());
    let registers = client.ask(b"g");
    let packets: [&[u8]; 14] = [
        b"m",
        b"mzz,1",
        b"m0,8",
        b"M1000,4:00",
        b"pffff",
        b"G00",
        b"Hgp1.zz",
        b"Z0,1",
        b"Z0,1000,1;Xq",
        b"vCont;x",
        b"qXfer:auxv:read::zz",
        b"qRcmd,f",
        b"X1000,1:}",
        b"\xff\xfe",
    ];
    for packet in packets {
        let reply = client.ask(packet);
        assert!(reply.starts_with('E'), "{} got {reply}", packet.escape_ascii());
    }
    assert!(client.send(b"$g#00").starts_with('E'));
    assert!(client.ask(&vec![b'm'; 1 << 20]).starts_with('E'));
    assert_eq!(client.ask(b"qNoSuchQuery"), "");
    // `/etc/passwd`
    assert_eq!(client.ask(b"vFile:open:2f6574632f706173737764,0,0"), "F-1,2");
    assert_eq!(client.ask(b"g"), registers);
}

#[test]
fn mutated_packets_never_end_the_server() {
    let mut client = Client::connect(&tour());
    let seeds = [
        "mffffffffffffffff,ffffffffffffffff",
        "M7fff0000,2:abcd",
        "P10=0010000000000000",
        "Z0,401000,1;X5,2201220213",
        "Z2,fffffffffffffff0,ffffffffffffffff",
        "z2,fffffffffffffff0,ffffffffffffffff",
        "vCont;r1000,2000:p1.1",
        "qXfer:features:read:target.xml:ffffffffffffffff,ffffffffffffffff",
        "qGetTLSAddr:p0.0,ffffffffffffffff,ffffffffffffffff",
        "vFile:pread:0,ffffffffffffffff,ffffffffffffffff",
        "QPassSignals:ff;0;97",
        "qRcmd,676f746f20303a353a30",
        "bs",
        "s",
    ];
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..600 {
        let mut packet = random.choice(seeds).unwrap().as_bytes().to_vec();
        for _ in 0..random.usize(..3) {
            let at = random.usize(1..=packet.len());
            let byte = random.choice(*b"0123456789abcdef,:;.-").unwrap();
            packet.splice(at..packet.len().min(at + random.usize(..3)), [byte]);
        }
        client.ask(&packet);
    }
    assert!(client.ask(b"?").starts_with('T'));
}

#[test]
fn no_replay_process_outlives_a_server_that_is_killed() {
    let mut client = Client::connect(&tour());
    assert!(client.ask(b"c").starts_with('T'));
    assert!(client.server.session_size() > 2);
    client.server.signal(Signal::SIGKILL);
    wait_until("the session is empty", || client.server.session_size() == 0);
}
