//! `replay info --inputs`.

use crate::harness::{Run, Sandbox};
use serde_json::{Value, json};

const SCRIPT: &str = r#"
import os, socket
os.makedirs("a/b"); os.chdir("a")
open("made", "w").close(); open("made").close()
os.open("deep", os.O_RDWR | os.O_CREAT, dir_fd=os.dup(os.open("b", os.O_RDONLY)))
try: open("absent")
except OSError: pass
server = socket.create_server(("127.0.0.1", 0))
client = socket.create_connection(server.getsockname()); server.accept()[0].getpeername()
print(server.getsockname()[1], client.getsockname()[1])
local = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM); local.bind("box")
local.sendto(b"x", "box"); local.recvfrom(1)
socket.socket(socket.AF_UNIX).connect_ex("nobody")
os.execve("/bin/true", ["true"], {"ADDED_LATER": "hunter2"})
"#;

#[test]
fn inputs_name_variables_files_and_peers_but_no_value() {
    let sandbox = Sandbox::new();
    let mut record = sandbox.record(&["-o", "trace", "python3", "-u", "-c", SCRIPT]);
    let ports = record.env("COLOUR", "mauve").run().exits(0).text();
    let (server, client) = ports.trim().split_once(' ').unwrap();
    let json = sandbox.replay(&["info", "--inputs", "--json", "trace"]).run().exits(0).text();
    let inputs: Value = serde_json::from_str(&json).unwrap();
    let uses = |list: &str, field: &str, name: &str| {
        let found = inputs[list].as_array().unwrap().iter().find(|it| it[field] == name);
        found.map_or(Value::Null, |it| it["uses"].clone())
    };
    let file = |name| uses("files", "path", sandbox.path(name).to_str().unwrap());
    assert_eq!([file("a/made"), file("a/b/deep")], [(); 2].map(|()| json!(["read", "written"])));
    assert_eq!(file("a/absent"), Value::Null);
    for (address, expected) in [
        (&*format!("127.0.0.1:{server}"), json!(["connected"])),
        (&*format!("127.0.0.1:{client}"), json!(["accepted", "connected"])),
        ("unix:box", json!(["bound", "received", "sent"])),
        ("unix:nobody", json!(["tried"])),
    ] {
        assert_eq!(uses("peers", "address", address), expected, "{address} in {json}");
    }
    assert_eq!(inputs["complete"], true);

    let shown = sandbox.replay(&["info", "--inputs", "trace"]).run().exits(0);
    let shown = shown.shows(&["ADDED_LATER", "COLOUR", "Files", "a/made", "Peers", "unix:box"]);
    for text in [json, shown.text()] {
        assert!(text.contains("COLOUR") && text.contains("mapped"), "{text}");
        assert!(!text.contains("mauve") && !text.contains("hunter2"), "{text}");
    }
}
