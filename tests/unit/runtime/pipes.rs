use std::io::Write;

use super::*;
use crate::record::LogWriter;
use crate::runtime::Capture;

/// No test waits this out.
const LONG_PAUSE: Duration = Duration::from_secs(3600);

#[test]
fn a_pause_delays_neither_catching_up_nor_the_end() {
    let [(stdout, mut out), (stderr, mut err)] = [(); 2].map(|()| std::io::pipe().unwrap());
    let output = Capture::before(LogWriter::discarding().unwrap().attach());
    let pipes = Pipes::new(stdout.into(), stderr.into(), output.clone()).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| pipes.pass_on_all(LONG_PAUSE));
        for line in [&b"one\n"[..], b"two\n"] {
            out.write_all(line).unwrap();
            pipes.catch_up();
            assert_eq!(output.take().stdout, line);
        }
        err.write_all(b"last words").unwrap();
        drop((out, err));
    });
    assert_eq!(output.take().stderr, b"last words");
}
