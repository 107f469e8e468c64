use super::*;

#[test]
fn names_lose_their_types() {
    for (name, plain) in [
        ("llama_sampler_name", "llama_sampler_name"),
        ("print[abi:cxx11](sampler const*)", "print"),
        ("slot::launch(task&&, std::map<int, int>) const [clone .isra.0]", "slot::launch"),
        ("std::vector<int> (anonymous namespace)::split<int>(int)", "split"),
        ("main::{lambda(int)#1}::operator()(int) const", "main::{lambda#1}::operator"),
        ("bool operator< <int>(a<int>, a<int>)", "operator"),
        ("decode.cold", "decode"),
    ] {
        assert_eq!(without_parameters(name), plain);
    }
}

#[test]
fn a_traceback_is_read_through_a_loggers_prefix() {
    let log = r#"(Core pid=7) ERROR 10:00:09 Traceback (most recent call last):
(Core pid=7) ERROR 10:00:09   File "/e/lib/python3.11/threading.py", line 9, in run
(Api pid=3) INFO another process speaks between them
(Core pid=7) ERROR 10:00:10   File "/e/lib/python3.11/site-packages/v/mask.py", line 4, in apply
(Core pid=7) ERROR 10:00:10     rows[9]
(Core pid=7) ERROR 10:00:10 IndexError: index 9 is out of bounds
Traceback (most recent call last):
  File "api.py", line 1, in serve
DeadError
"#;
    let stack = traceback(log).unwrap();
    assert_eq!(stack.cause.as_deref(), Some("IndexError: index 9 is out of bounds"));
    assert_eq!(stack.top(3), ["apply"]);
    assert_eq!(stack.threads[0].frames[0].place, "v/mask.py:4");
    assert!(traceback("Traceback (most recent call last):\n  File \"cut").is_none());
}

#[test]
fn the_last_assertion_is_the_cause() {
    let log = "prompt: GGML_ASSERT(x) failed\n/src/ggml.c:12: GGML_ASSERT(n < 4) failed\nbye\n";
    assert_eq!(assertion(log).as_deref(), Some("GGML_ASSERT(n < 4) failed"));
    assert_eq!(assertion("terminate called\n  what():  no slot\n").as_deref(), Some("no slot"));
    assert_eq!(assertion("all is well\n"), None);
}

#[test]
fn a_go_trace_gives_the_running_goroutine() {
    let log = "loading\nSIGSEGV: segmentation violation\nPC=0x1 m=0\n\ngoroutine 7 gp=0x2 [syscall]:\n\
        runtime.cgocall(0x3, 0x4)\n\truntime/cgocall.go:167 +0x4b\n\
        example.com/x/llama._Cfunc_sample(0x5)\n\t_cgo_gotypes.go:425 +0x4a\n\
        example.com/x/runner.(*Server).run(...)\n\texample.com/x/runner/runner.go:387\n\
        created by example.com/x/runner.Execute in goroutine 1\n\tx/runner.go:9\n\n\
        goroutine 1 [IO wait]:\nmain.main()\n\tmain.go:1\n";
    let stack = go_trace(log).unwrap();
    assert_eq!(stack.cause.unwrap(), "SIGSEGV: segmentation violation");
    let own = stack.threads[0].frames.iter().filter(|frame| !frame.is_system);
    let own: Vec<_> = own.map(|it| (it.function.as_deref().unwrap(), &*it.place)).collect();
    assert_eq!(
        own,
        [("llama.sample", "_cgo_gotypes.go:425"), ("runner.(*Server).run", "runner/runner.go:387")]
    );
    assert!(go_trace("panic: a word in a log, with no trace").is_none());
}
