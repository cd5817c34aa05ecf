//! A relay on loopback that behaves as a link of 1 Gbit/s with a round trip of 2 ms.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};

const ONE_WAY: Duration = Duration::from_millis(1);
const NANOS_PER_BYTE: u64 = 8;

/// Returns the address to use in place of `server`.
pub fn before(server: String) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    spawn(move || {
        for client in listener.incoming().map(Result::unwrap) {
            let server = TcpStream::connect(&server).unwrap();
            relay(client.try_clone().unwrap(), server.try_clone().unwrap());
            relay(server, client);
        }
    });
    address
}

fn relay(mut from: TcpStream, mut to: TcpStream) {
    to.set_nodelay(true).unwrap();
    let (sender, in_flight) = mpsc::sync_channel::<(Instant, Vec<u8>)>(64);
    spawn(move || {
        let (mut buffer, mut free_at) = (vec![0; 1 << 16], Instant::now());
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            free_at =
                free_at.max(Instant::now()) + Duration::from_nanos(length as u64 * NANOS_PER_BYTE);
            if sender.send((free_at + ONE_WAY, buffer[..length].to_vec())).is_err() {
                break;
            }
        }
    });
    spawn(move || {
        for (arrival, bytes) in in_flight {
            sleep(arrival.saturating_duration_since(Instant::now()));
            if to.write_all(&bytes).is_err() {
                break;
            }
        }
        let _ = to.shutdown(Shutdown::Write);
    });
}
