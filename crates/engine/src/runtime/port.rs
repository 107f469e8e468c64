//! Loopback ports, and who listens on them.

use std::collections::HashSet;
use std::fs;
use std::io::{BufRead, BufReader};
use std::net::Ipv4Addr;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use anyhow::{Context, Result};
use tokio::net::TcpSocket;

/// A port that no other run on this machine picks, even while its engine is not listening.
pub struct Port {
    pub number: u16,
    /// Its name is in no file system, and ends with this process.
    _reservation: UnixDatagram,
}

impl Port {
    /// Below the kernel's own range, where an outgoing connection could take the port first.
    pub fn free() -> Result<Self> {
        let mut candidates = std::iter::repeat_with(|| fastrand::u16(12_000..32_000)).take(200);
        candidates.find_map(Self::reserve).context("there is no free port on loopback")
    }

    fn reserve(number: u16) -> Option<Self> {
        let name = SocketAddr::from_abstract_name(format!("reprolab-port-{number}")).ok()?;
        let reservation = UnixDatagram::bind_addr(&name).ok()?;
        // This binds without SO_REUSEADDR, as some engines do. For them, an earlier server's closed
        // connections block its port for a minute.
        TcpSocket::new_v4().ok()?.bind((Ipv4Addr::UNSPECIFIED, number).into()).ok()?;
        Some(Self { number, _reservation: reservation })
    }
}

/// Whether a socket that none of `pids` holds listens on `port`. Servers that set SO_REUSEPORT bind
/// a taken port without complaint, and then share the requests.
pub fn has_foreign_listener(port: u16, pids: impl Fn() -> Vec<i32>) -> bool {
    let before = listeners(port);
    let descriptors = pids()
        .into_iter()
        .flat_map(|pid| fs::read_dir(format!("/proc/{pid}/fd")))
        .flatten()
        .flatten();
    let ours: HashSet<String> = descriptors
        .filter_map(|fd| Some(fs::read_link(fd.path()).ok()?.to_str()?.to_owned()))
        .collect();
    let strangers: Vec<_> = before.into_iter().filter(|socket| !ours.contains(socket)).collect();
    if strangers.is_empty() {
        return false;
    }
    // A dying process gives up its descriptors before its socket closes.
    std::thread::sleep(std::time::Duration::from_millis(200));
    listeners(port).iter().any(|socket| strangers.contains(socket))
}

fn listeners(port: u16) -> Vec<String> {
    const LISTEN: &str = "0A";
    let suffix = format!(":{port:04X}");
    let mut found = Vec::new();
    // To find more rows the kernel walks its whole connection table, which takes milliseconds. So
    // an empty table is left unread, and another is read about a row at a time.
    let no_ipv6 = fs::read_to_string("/proc/net/sockstat6")
        .is_ok_and(|counts| counts.starts_with("TCP6: inuse 0\n"));
    for table in ["/proc/net/tcp"].into_iter().chain((!no_ipv6).then_some("/proc/net/tcp6")) {
        let Ok(file) = fs::File::open(table) else { continue };
        for row in BufReader::with_capacity(150, file).lines().map_while(Result::ok).skip(1) {
            let fields: Vec<&str> = row.split_whitespace().collect();
            // Listeners come first, and a busy host has very many connections after them.
            if fields.get(3) != Some(&LISTEN) {
                break;
            }
            if fields[1].ends_with(&suffix) {
                found.extend(fields.get(9).map(|inode| format!("socket:[{inode}]")));
            }
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::net::{TcpListener, TcpStream};

    use super::Port;

    #[test]
    fn a_port_is_not_given_out_twice() {
        let port = Port::free().unwrap();
        assert!(Port::reserve(port.number).is_none());
    }

    #[test]
    fn a_port_is_not_free_while_an_earlier_servers_connections_linger() {
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = server.local_addr().unwrap();
        let mut client = TcpStream::connect(address).unwrap();
        // The side that closes first is left in TIME_WAIT.
        drop(server.accept().unwrap());
        assert_eq!(client.read(&mut [0]).unwrap(), 0);
        drop((client, server));
        assert!(Port::reserve(address.port()).is_none());
    }
}
