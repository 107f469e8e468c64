//! `reprolab record`.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};

use crate::support::{Project, eventually};

fn post(proxy: &str, path: &str, body: Value) -> BufReader<TcpStream> {
    let (mut stream, body) =
        (TcpStream::connect(proxy.trim_start_matches("http://")).unwrap(), body.to_string());
    let headers = "Host: h\r\nAuthorization: Bearer hunter2\r\nContent-Type: application/json\r\nConnection: close";
    write!(
        stream,
        "POST {path} HTTP/1.1\r\n{headers}\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    )
    .unwrap();
    BufReader::new(stream)
}

#[test]
fn order_overlap_and_a_hang_up_are_written_down_with_no_key() {
    let project = Project::new();
    let server = project.serve();
    let whole = |mut reply: BufReader<TcpStream>| {
        let mut text = String::new();
        reply.read_to_string(&mut text).unwrap();
        text
    };
    let chat = |more: Value| {
        let mut body = json!({"messages": [{"role": "user", "content": "{{ Hi }}"}], "say": "a b"});
        body.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        body
    };
    let ran =
        project.record(&["--to", &server.url, "-o", "s.yaml", "--lab", "scripted"], |proxy| {
            assert!(
                whole(post(proxy, "/v1/chat/completions", chat(json!({"stream": true}))))
                    .contains("[DONE]")
            );
            // Its first event comes through long before its end.
            let mut slow =
                post(proxy, "/v1/chat/completions", chat(json!({"stream": true, "pace": 600})));
            assert!((&mut slow).lines().any(|line| line.unwrap().starts_with("data: ")));
            assert!(whole(post(proxy, "/echo", json!({}))).contains("Bearer hunter2"));
            drop(slow);
            eventually("the hang-up is seen", || project.read("proxy").contains("the client left"));
        });
    ran.exits(0).says("export API_KEY=");
    assert!(!project.read("s.yaml").contains("hunter2"));
    let steps = project.reprolab(&["check", "s.yaml", "--json"]).json()["scenarios"][0]["variants"]
        [0]["steps"]
        .take();
    let sends: Vec<&Value> =
        steps.as_array().unwrap().iter().filter_map(|step| step.get("send")).collect();
    let hang_ups = |send: &Value| {
        send.as_object()
            .unwrap()
            .values()
            .map(|it| it["disconnect"].is_string())
            .collect::<Vec<_>>()
    };
    assert_eq!(
        sends.iter().map(|send| hang_ups(send)).collect::<Vec<_>>(),
        [vec![false], vec![true, false]],
        "{steps}"
    );
    let mut run = project.command(&["run", "s.yaml", "--json"]);
    crate::support::Ran::from(run.env("API_KEY", "hunter2").output().unwrap()).verdicts(&["clean"]);
}

#[test]
fn a_mistake_is_told_before_the_conversation_and_silence_writes_nothing() {
    let project = Project::new();
    let server = project.serve();
    let flags = ["--to", &server.url, "-o", "new/s.yaml"];
    project
        .reprolab(&[&["record", "--lab", "scriptde"], &flags[..]].concat())
        .exits(2)
        .says("did you mean `scripted`?");
    project.record(&flags, |_| ()).exits(4);
    assert!(!project.path("new").exists());
}
