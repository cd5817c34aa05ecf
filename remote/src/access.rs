//! Who may reach a server.

use std::net::SocketAddr;

use tokio::net::TcpListener;
use tonic::Status;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Identity, Server, ServerTlsConfig};
use veilql_protocol::{Fault, with_causes};

use crate::wire::PING_INTERVAL;

const SHORTEST_TOKEN: usize = 16;

/// What a token allows. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    /// To fetch objects, and run queries.
    Read,
    /// To add objects, or to be a cluster's node.
    Write,
    /// To delete objects.
    Erase,
}

impl Scope {
    const NAMES: [(&str, Self); 3] =
        [("read", Self::Read), ("write", Self::Write), ("erase", Self::Erase)];

    pub fn check(self, needed: Self) -> Result<(), Fault> {
        let [own, name] = [self, needed].map(|scope| Self::NAMES[scope as usize].0);
        match self >= needed {
            true => Ok(()),
            false => Err(Fault::unavailable(format!(
                "that takes a token with the scope {name}, and yours has {own}"
            ))),
        }
    }
}

/// The bearer tokens that a server accepts, as hashes. BLAKE3's compare in constant time, and hide
/// a token's length as well. They are needed on loopback too, which every user of the machine can reach.
#[derive(Clone)]
pub struct Tokens(Vec<(blake3::Hash, Scope)>);

impl Tokens {
    /// One token to a line, with its scope after it. With none, it may do anything.
    pub fn parse(text: &str) -> Result<Self, Fault> {
        let lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
        let parts =
            lines.map(|line| line.split_once(char::is_whitespace).unwrap_or((line, "erase")));
        let (tokens, scopes): (Vec<_>, Vec<_>) = parts.unzip();
        let Self(mut all) = Self::new(&tokens)?;
        for ((_, scope), name) in all.iter_mut().zip(scopes) {
            let named = Scope::NAMES.iter().find(|it| it.0.eq_ignore_ascii_case(name.trim()));
            let unknown =
                || Fault::unavailable("after a token comes its scope: read, write or erase");
            *scope = named.ok_or_else(unknown)?.1;
        }
        Ok(Self(all))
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
        Ok(Self(
            tokens.iter().map(|token| (blake3::hash(token.as_bytes()), Scope::Erase)).collect(),
        ))
    }

    /// `header` is the value of one that has `Bearer` and a token, and perhaps more after a space.
    pub fn check(&self, header: Option<&[u8]>) -> Result<Scope, Status> {
        let given =
            header.and_then(|value| value.strip_prefix(b"Bearer ")?.split(|it| *it == b' ').next());
        let given =
            given.ok_or_else(|| Status::unauthenticated("it needs a token: set VEILQL_TOKEN"))?;
        // It is compared with every one. If it is listed twice, the lesser scope holds.
        let given = blake3::hash(given);
        let scopes = self.0.iter().filter(|(token, _)| *token == given).map(|(_, scope)| *scope);
        scopes.min().ok_or_else(|| Status::unauthenticated("the token is wrong"))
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
    socket: TcpListener,
    access: Access,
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

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn has_tls(&self) -> bool {
        self.access.tls.is_some()
    }

    /// `server` with this listener's TLS, if it has any, and the connections to give it.
    pub fn attach(self, mut server: Server) -> Result<(Server, TcpIncoming), Fault> {
        if let Some(TlsIdentity { certificate, key }) = self.access.tls {
            let tls = ServerTlsConfig::new().identity(Identity::from_pem(certificate, key));
            server = server.tls_config(tls.timeout(PING_INTERVAL)).map_err(|error| {
                let why = with_causes(&error);
                Fault::unavailable(format!("cannot use the TLS certificate and key: {why}"))
            })?;
        }
        Ok((server, TcpIncoming::from(self.socket).with_nodelay(Some(true))))
    }

    /// What clients give as their database.
    pub fn url(&self) -> String {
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
        let text =
            format!("{TOKEN}\r\n\n  second-{TOKEN}\tRead \nthird-{TOKEN} write\nthird-{TOKEN}");
        let tokens = Tokens::parse(&text).unwrap();
        let scope = |header: &str| tokens.check(Some(header.as_bytes())).ok();
        let scopes = ["", "second-", "third-"].map(|it| scope(&format!("Bearer {it}{TOKEN}")));
        assert_eq!(scopes, [Scope::Erase, Scope::Read, Scope::Write].map(Some));
        for wrong in ["Bearer ", TOKEN, "Bearer 0123456789abcde", "Bearer 0123456789abcdef0"] {
            assert_eq!(scope(wrong), None, "{wrong}");
        }
        for unusable in ["", "\n", "short", "has a space in the middle", "0123456789abcdef all"] {
            assert!(Tokens::parse(unusable).is_err(), "{unusable}");
        }
    }
}
