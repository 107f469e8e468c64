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

fn send(proxy: &str, head: &str, body: &[u8]) {
    let mut stream = TcpStream::connect(proxy.trim_start_matches("http://")).unwrap();
    let length = body.len();
    write!(stream, "{head}\r\nHost: h\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n")
        .unwrap();
    stream.write_all(body).unwrap();
    stream.read_to_end(&mut Vec::new()).unwrap();
}

fn requests(project: &Project, scenario: &str) -> Vec<Value> {
    let checked = project.reprolab(&["check", scenario, "--json"]).exits(0).json();
    let steps = checked["scenarios"][0]["variants"][0]["steps"].as_array().unwrap();
    let sends = steps.iter().filter_map(|step| step["send"].as_object());
    sends.flat_map(|send| send.values().cloned()).collect()
}

#[test]
fn the_log_has_each_request_at_once_and_neither_it_nor_the_scenario_has_a_key() {
    let project = Project::new();
    let server = project.serve();
    let shaped = format!("sk-{}", "hunter".repeat(5));
    let field = |name: &str, value: &[u8]| {
        let head = format!("--b\r\nContent-Disposition: form-data; name={name}\r\n\r\n");
        [head.as_bytes(), value, b"\r\n"].concat()
    };
    let form = [
        field("\"api_key\"", b"hunter1"),
        field("\"prompt\"", shaped.as_bytes()),
        field("\"file\"; filename=\"../a.wav\"", b"\xff\x00\r\n"),
        b"--b--\r\n".to_vec(),
    ];
    let json = json!({
        "prompt": format!("{{{{ port }}}}\n{shaped}"), "key": "kept", "eos_token": "kept",
        "openaiApiKey": "hunter2", "secret": "hunter3hunter3hunter3",
        "servers": [{"authorization_token": "hunter4", "url": "http://h/?authToken=hunter5hunter5"}],
        "arguments": r#"{"clientSecret": "hunter6"}"#,
    });
    let ran =
        project.record(&["--to", &server.url, "-o", "out/s.yaml", "--lab", "scripted"], |proxy| {
            send(
                proxy,
                "POST /echo HTTP/1.1\r\nContent-Type: multipart/form-data; boundary=b",
                &form.concat(),
            );
            send(proxy, "POST /echo?accessToken=hunter7 HTTP/1.1", json.to_string().as_bytes());
            send(
                proxy,
                "POST /echo HTTP/1.1\r\nX-AuthToken: hunter8",
                b"n=1&user[password]=hunter9",
            );
            send(proxy, "POST /echo HTTP/1.1", &[b"\xff ", shaped.as_bytes()].concat());
            eventually("all have ended", || {
                project.read("proxy").matches("POST /echo").count() == 4
            });
            // This is what a kill would leave, even in the middle of a line.
            project.write(
                "out/left.jsonl",
                project.read("out/s.requests.jsonl") + r#"{"recorded":[9"#,
            );
        });
    ran.exits(0);
    assert!(!project.path("out/s.requests.jsonl").exists());
    let again = ["new", "out/again.yaml", "--lab", "scripted", "--from-jsonl", "out/left.jsonl"];
    project.reprolab(&again).exits(0).says("line 5 is cut short");
    let sent = requests(&project, "out/s.yaml");
    assert_eq!(sent, requests(&project, "out/again.yaml"));
    assert_eq!(sent[0]["form"]["api_key"], "{{ secret.API_KEY }}");
    let upload = std::fs::read(sent[0]["form"]["file"]["file"].as_str().unwrap()).unwrap();
    assert_eq!(upload, b"\xff\x00\r\n");
    assert_eq!([&sent[1]["body"]["key"], &sent[1]["body"]["eos_token"]], ["kept", "kept"]);
    for file in walkdir::WalkDir::new(project.path("out")).into_iter().flatten() {
        let text =
            String::from_utf8_lossy(&std::fs::read(file.path()).unwrap_or_default()).into_owned();
        assert!(!text.contains("hunter"), "{}: {text}", file.path().display());
    }
}

#[test]
fn a_file_in_the_way_or_a_failed_write_loses_nothing() {
    let project = Project::new();
    let server = project.serve();
    let flags = ["--to", &server.url, "--lab", "scripted", "-o"];
    let ran = project.record(&[&flags[..], &["s.yaml"]].concat(), |proxy| {
        send(proxy, "POST /echo HTTP/1.1", b"{}");
        project.write("s.yaml", "mine");
    });
    ran.exits(0).says("wrote s-2.yaml");
    assert_eq!(project.read("s.yaml"), "mine");
    assert_eq!(requests(&project, "s-2.yaml"), [json!({"path": "/echo", "body": {}})]);

    let ran = project.record(&[&flags[..], &["t.yaml"]].concat(), |proxy| {
        send(proxy, "POST /echo HTTP/1.1", b"\xff");
        project.write("bodies", "not a folder");
    });
    ran.exits(3).says("reprolab new --from-jsonl t.requests.jsonl");
    assert!(!ran.stderr.contains("--fails"), "{ran}");
    project.reprolab(&["new", "elsewhere", "--from-jsonl", "t.requests.jsonl"]).exits(0);
}

#[test]
fn a_log_at_the_limit_becomes_a_scenario() {
    let project = Project::new();
    let line = |number: usize| {
        let headers = Vec::from_iter((0..6).map(|at| (format!("x-{at}"), number.to_string())));
        let body = json!({"text": r#"{"messages": [{"role": "user", "content": "Hi"}]}"#});
        let request = json!({"method": "POST", "url": "/echo", "headers": headers, "body": body});
        format!(
            "{}\n",
            json!({"recorded": [number as f64 / 2.0, number as f64 / 2.0], "request": request})
        )
    };
    project.write("log.jsonl", (0..5001).map(line).collect::<String>());
    project.reprolab(&["new", "--from-jsonl", "log.jsonl"]).exits(2).says("limit of 5000");
    project.write("log.jsonl", (0..5000).map(line).collect::<String>());
    project.reprolab(&["new", "--from-jsonl", "log.jsonl"]).exits(0);
    assert_eq!(project.read("scenario.yaml").matches("path: /echo").count(), 5000);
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
