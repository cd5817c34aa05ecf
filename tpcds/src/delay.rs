//! A relay that makes an S3 server on this machine as slow to answer as a real one.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread::{sleep, spawn};
use std::time::Duration;

use crate::error::{Error, Result};

pub(crate) const ENDPOINT: &str = "AWS_ENDPOINT_URL";

/// Returns the endpoint to use in place of the environment's.
pub(crate) fn relay(delay: Duration) -> Result<String> {
    let server = std::env::var(ENDPOINT).ok();
    let server =
        server.and_then(|it| Some(it.strip_prefix("http://")?.trim_end_matches('/').to_owned()));
    let server =
        server.ok_or_else(|| Error::other(format!("a delay needs {ENDPOINT}=http://HOST:PORT")))?;
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let endpoint = format!("http://{}", listener.local_addr()?);
    spawn(move || {
        for client in listener.incoming().flatten() {
            let server = server.clone();
            // The client sees a failure as a closed connection.
            spawn(move || serve(client, TcpStream::connect(server)?, delay));
        }
    });
    Ok(endpoint)
}

/// A request that reads has no body, and comes in one piece.
fn serve(mut client: TcpStream, mut server: TcpStream, delay: Duration) -> io::Result<()> {
    client.set_nodelay(true)?;
    let (mut replies, mut caller) = (server.try_clone()?, client.try_clone()?);
    spawn(move || io::copy(&mut replies, &mut caller).and(caller.shutdown(Shutdown::Both)));
    let mut request = vec![0; 1 << 16];
    while let length @ 1.. = client.read(&mut request)? {
        sleep(delay);
        server.write_all(&request[..length])?;
    }
    server.shutdown(Shutdown::Both)
}
