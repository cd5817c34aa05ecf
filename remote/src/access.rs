//! Who may reach a server.

use std::net::SocketAddr;

use tokio::net::TcpListener;
use tonic::Status;
use tonic::metadata::MetadataMap;
use veilql_protocol::Fault;

const SHORTEST_TOKEN: usize = 16;

/// The bearer tokens that a server accepts, as hashes. BLAKE3's compare in constant time, and hide
/// a token's length as well. They are needed on loopback too, which every user of the machine can reach.
#[derive(Clone)]
pub struct Tokens(Vec<blake3::Hash>);

impl Tokens {
    /// One token to a line.
    pub fn parse(text: &str) -> Result<Self, Fault> {
        Self::new(&text.lines().map(str::trim).filter(|line| !line.is_empty()).collect::<Vec<_>>())
    }

    pub fn new(tokens: &[&str]) -> Result<Self, Fault> {
        let usable = |token: &&str| {
            token.len() >= SHORTEST_TOKEN && token.bytes().all(|byte| byte.is_ascii_graphic())
        };
        if tokens.is_empty() || !tokens.iter().all(usable) {
            return Err(Fault::unavailable(format!(
                "a token must be at least {SHORTEST_TOKEN} printable ASCII characters, with no space"
            )));
        }
        Ok(Self(tokens.iter().map(|token| blake3::hash(token.as_bytes())).collect()))
    }

    pub(crate) fn check(&self, headers: &MetadataMap) -> Result<(), Status> {
        let given = (headers.get("authorization"))
            .and_then(|value| value.as_bytes().strip_prefix(b"Bearer "))
            .ok_or_else(|| Status::unauthenticated("it needs a token: set VEILQL_TOKEN"))?;
        self.position(given).map(drop)
    }

    /// Which of the tokens this is. It is compared with every one.
    pub fn position(&self, given: &[u8]) -> Result<usize, Status> {
        let given = blake3::hash(given);
        let matches: Vec<_> = self.0.iter().map(|token| *token == given).collect();
        let position = matches.iter().position(|&found| found);
        position.ok_or_else(|| Status::unauthenticated("the token is wrong"))
    }
}

/// A certificate chain and its private key, in PEM.
pub struct TlsIdentity {
    pub certificate: Vec<u8>,
    pub key: Vec<u8>,
}

pub struct Access {
    pub tls: Option<TlsIdentity>,
    /// Lets the server listen beyond loopback without TLS.
    pub danger_unprotected: bool,
}

impl Access {
    fn allows(&self, address: SocketAddr) -> bool {
        address.ip().to_canonical().is_loopback() || self.tls.is_some() || self.danger_unprotected
    }
}

/// A socket that is as well guarded as its address calls for.
pub struct Listener {
    pub(crate) socket: TcpListener,
    pub(crate) access: Access,
    address: SocketAddr,
}

impl Listener {
    pub async fn bind(address: SocketAddr, access: Access) -> Result<Self, Fault> {
        if !access.allows(address) {
            return Err(Fault::unavailable(format!(
                "{address} is beyond loopback, which takes TLS, or option `danger_unprotected`"
            )));
        }
        let failed = |error| Fault::unavailable(format!("cannot listen on {address}: {error}"));
        let socket = TcpListener::bind(address).await.map_err(failed)?;
        Ok(Self { address: socket.local_addr().map_err(failed)?, socket, access })
    }

    /// What clients give as their database.
    pub(crate) fn url(&self) -> String {
        let scheme = if self.access.tls.is_some() { "grpc+tls" } else { "grpc" };
        format!("{scheme}://{}", self.address)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TOKEN: &str = "0123456789abcdef";

    #[test]
    fn beyond_loopback_takes_tls_or_the_flag() {
        let access = |tls: bool, danger_unprotected| Access {
            tls: tls.then(|| TlsIdentity { certificate: Vec::new(), key: Vec::new() }),
            danger_unprotected,
        };
        for near in ["127.0.0.1:1", "[::1]:1", "[::ffff:127.0.0.1]:1"] {
            assert!(access(false, false).allows(near.parse().unwrap()));
        }
        for far in ["0.0.0.0:1", "[::]:1", "192.0.2.1:1"] {
            let allowed = [access(false, false), access(true, false), access(false, true)]
                .map(|access| access.allows(far.parse().unwrap()));
            assert_eq!(allowed, [false, true, true]);
        }
    }

    #[test]
    fn any_listed_token_is_accepted_and_nothing_else() {
        let tokens = Tokens::parse(&format!("{TOKEN}\r\n\n  second-{TOKEN}\n")).unwrap();
        let accepts = |header: &str| {
            let mut headers = MetadataMap::new();
            headers.insert("authorization", header.parse().unwrap());
            tokens.check(&headers).is_ok()
        };
        assert!(accepts(&format!("Bearer {TOKEN}")) && accepts(&format!("Bearer second-{TOKEN}")));
        for wrong in ["Bearer ", TOKEN, "Bearer 0123456789abcde", "Bearer 0123456789abcdef0"] {
            assert!(!accepts(wrong), "{wrong}");
        }
        for unusable in ["", "\n", "short", "has a space in the middle"] {
            assert!(Tokens::parse(unusable).is_err(), "{unusable}");
        }
    }
}
