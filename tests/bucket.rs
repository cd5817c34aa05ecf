//! Databases in S3, served by MinIO on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};

use crate::support::{ALWAYS_SELECT, Ran, Scratch, Server, eventually, repository};

const DATABASE: &str = "s3://bucket/some/db";
const KEY: &str = "tests";
const SECRET: &str = "only-for-tests";

/// The command is told everything, so that it looks for no cloud's credentials.
fn command(scratch: &Scratch, endpoint: SocketAddr, arguments: &[&str]) -> Command {
    let mut command = scratch.command(arguments);
    for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("AWS_")) {
        command.env_remove(name);
    }
    command.env("AWS_ENDPOINT_URL", format!("http://{endpoint}")).envs([
        ("AWS_ALLOW_HTTP", "true"),
        ("AWS_REGION", "us-east-1"),
        ("AWS_ACCESS_KEY_ID", KEY),
        ("AWS_SECRET_ACCESS_KEY", SECRET),
        ("AWS_CONFIG_FILE", "aws-config"),
        ("AWS_SHARED_CREDENTIALS_FILE", "aws-credentials"),
        ("AWS_EC2_METADATA_DISABLED", "true"),
        ("NO_PROXY", "127.0.0.1"),
    ]);
    command
}

struct Minio {
    process: Child,
    address: SocketAddr,
    scratch: Scratch,
}

impl Minio {
    fn start() -> Self {
        let scratch = Scratch::new();
        std::fs::create_dir_all(scratch.path("minio/bucket")).unwrap();
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let process = Command::new(repository().join("scripts/s3-server"))
            .args(["server", "--quiet", "--address", &address.to_string(), "--certs-dir"])
            .args([scratch.path("certificates"), scratch.path("minio")])
            .envs([("MINIO_ROOT_USER", KEY), ("MINIO_ROOT_PASSWORD", SECRET)])
            .stdout(Stdio::null())
            .spawn();
        let minio = Self { process: process.unwrap(), address, scratch };
        eventually(|| minio.curl(&["--head"], "bucket"));
        minio
    }

    fn command(&self, arguments: &[&str]) -> Command {
        command(&self.scratch, self.address, arguments)
    }

    fn run(&self, arguments: &[&str]) -> Ran {
        Ran::of(&mut self.command(arguments))
    }

    fn sql(&self, database: &str, script: &str) -> Ran {
        self.run(&["sql", database, "--format", "csv", "-c", script])
    }

    /// Whether the request succeeded.
    fn curl(&self, arguments: &[&str], object: &str) -> bool {
        let mut curl = Command::new("curl");
        curl.args(["--silent", "--fail", "--noproxy", "*", "--aws-sigv4", "aws:amz:us-east-1:s3"]);
        curl.args(["--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]);
        curl.args(["--user", &format!("{KEY}:{SECRET}")]).args(arguments);
        curl.arg(format!("http://{}/{object}", self.address)).output().unwrap().status.success()
    }
}

impl Drop for Minio {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

#[test]
fn a_bucket_serves_the_command_and_a_host_and_its_damage_is_caught() {
    let minio = Minio::start();
    minio.sql(DATABASE, "SELECT 1").failed(1, "veilql init");
    minio.run(&["init", DATABASE]).succeeded();
    minio.run(&["init", DATABASE]).failed(1, "a database there already");
    minio.run(&["init", "s3://bucket/some/db2"]).succeeded();
    let elsewhere = Minio::start();
    Ran::of(&mut command(&minio.scratch, elsewhere.address, &["init", DATABASE])).succeeded();
    minio.run(&["init", "s3://absent/db"]).failed(1, "NoSuchBucket");
    minio.run(&["init", "s3:///db"]).failed(1, "s3://BUCKET/PREFIX");
    minio.scratch.write("t.csv", "k,v,w\n1,5,1\n1,6,1\n2,7,1\n");
    minio.run(&["load", DATABASE, "t", "t.csv", "--protect", "k=det"]).succeeded();
    assert!(minio.run(&["verify", DATABASE]).succeeded().err.contains("3 rows"));

    let host = minio.command(&["host", DATABASE, "--listen", "127.0.0.1:0"]);
    let server = Server::of(&minio.scratch, host);
    let query = "SELECT sum(v * w) AS s FROM t WHERE k = 1";
    let id = minio.run(&["pin", DATABASE]).succeeded().out[..32].to_owned();
    minio.run(&["accept", &server.url, &id]).succeeded();
    for database in [DATABASE, &server.url] {
        assert_eq!(minio.sql(database, query).succeeded().out, "s\n11\n");
        let selected = minio.run(&["sql", database, "-c", &format!("{ALWAYS_SELECT}; {query}")]);
        assert!(
            selected.out.contains("11") && selected.err.contains("verified (filter"),
            "{selected:?}"
        );
    }

    let data = std::fs::read_dir(minio.scratch.path("minio/bucket/some/db/data")).unwrap();
    let mut names = data.map(|object| object.unwrap().file_name().into_string().unwrap());
    let sealed = names.find(|name| name.ends_with(".sealed")).unwrap();
    let sealed = format!("bucket/some/db/data/{sealed}");
    let copy = minio.scratch.path("copy");
    assert!(minio.curl(&["--output", copy.to_str().unwrap()], &sealed));
    let whole = std::fs::read(&copy).unwrap();
    for kept in [whole.len() / 2, 5] {
        std::fs::write(&copy, &whole[..kept]).unwrap();
        assert!(minio.curl(&["--upload-file", copy.to_str().unwrap()], &sealed));
        minio.sql(DATABASE, query).failed(3, "cut short");
    }
    assert!(minio.curl(&["--request", "DELETE"], &sealed));
    minio.sql(DATABASE, query).failed(3, "is missing");
}

#[test]
fn upkeep_works_in_a_bucket_and_through_a_host() {
    let minio = Minio::start();
    minio.run(&["init", DATABASE]).succeeded();
    minio.sql(DATABASE, "CREATE TABLE t (v INT ENCRYPTED WITH DET) AS VALUES (1), (2)").succeeded();
    let host = minio.command(&["host", DATABASE, "--listen", "127.0.0.1:0"]);
    let server = Server::of(&minio.scratch, host);
    let count = |prefix: &str| {
        let folder = minio.scratch.path("minio/bucket/some/db").join(prefix);
        std::fs::read_dir(folder).map_or(0, Iterator::count)
    };
    for (database, sum) in [(DATABASE, "s\n5\n"), (&server.url, "s\n7\n")] {
        minio.sql(database, "UPDATE t SET v = v + 1").succeeded();
        minio.run(&["keys", "rotate", database]).succeeded();
        minio.run(&["vacuum", database, "--now"]).succeeded();
        assert_eq!(["data", "manifests", "leases"].map(count), [2, 2, 0]);
        assert_eq!(minio.sql(database, "SELECT sum(v) AS s FROM t").succeeded().out, sum);
    }
}

#[test]
fn writers_that_race_lose_no_commit() {
    let minio = Minio::start();
    minio.run(&["init", DATABASE]).succeeded();
    minio.sql(DATABASE, "CREATE TABLE t (v INT)").succeeded();
    std::thread::scope(|threads| {
        for _ in 0..4 {
            let inserts = "INSERT INTO t VALUES (1);".repeat(8);
            let minio = &minio;
            threads.spawn(move || minio.sql(DATABASE, &inserts).succeeded());
        }
    });
    assert_eq!(minio.sql(DATABASE, "SELECT sum(v) AS s FROM t").succeeded().out, "s\n32\n");
}

#[test]
fn credentials_and_the_endpoint_can_come_from_a_profile() {
    let minio = Minio::start();
    let secrets = format!(r#"{{"Version":1,"AccessKeyId":"{KEY}","SecretAccessKey":"{SECRET}"}}"#);
    minio.scratch.write("secrets", secrets);
    let at = format!("region = us-east-1\nendpoint_url = http://{}", minio.address);
    let config = format!(
        "[profile stored]\n{at}\n[profile process]\n{at}\ncredential_process = cat secrets\n"
    );
    minio.scratch.write("aws-config", config);
    let stored = format!("[stored]\naws_access_key_id = {KEY}\naws_secret_access_key = {SECRET}\n");
    minio.scratch.write("aws-credentials", stored);
    for (profile, verb) in [("stored", "init"), ("process", "verify")] {
        let mut command = minio.command(&[verb, DATABASE]);
        for name in ["ENDPOINT_URL", "REGION", "ACCESS_KEY_ID", "SECRET_ACCESS_KEY"] {
            command.env_remove(format!("AWS_{name}"));
        }
        Ran::of(command.env("AWS_PROFILE", profile)).succeeded();
    }
}

/// Passes one request on to `server`. `mishap` is given the first line of a put, and may give a status
/// to answer with in the server's place, or an empty one to lose the server's reply.
fn relay(mut client: TcpStream, server: SocketAddr, mishap: impl FnOnce(&str) -> Option<&str>) {
    let mut reader = BufReader::new(&client);
    let head =
        Vec::from_iter((&mut reader).lines().map_while(Result::ok).take_while(|it| !it.is_empty()));
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    reader.read_exact(&mut body).unwrap();
    let status = head.first().filter(|line| line.starts_with("PUT")).and_then(|line| mishap(line));
    if let Some(status) = status.filter(|status| !status.is_empty()) {
        let reply = format!("HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: 0\r\n\r\n");
        return client.write_all(reply.as_bytes()).unwrap();
    }
    let (mut server, mut reply) = (TcpStream::connect(server).unwrap(), Vec::new());
    let head = format!("{}\r\nConnection: close\r\n\r\n", head.join("\r\n"));
    server.write_all(&[head.into_bytes(), body].concat()).unwrap();
    server.read_to_end(&mut reply).unwrap();
    // A reply that is cut short fails in another way than one that never starts.
    client.write_all(if status.is_some() { b"HTTP/1.1 2" } else { &reply }).unwrap();
}

#[test]
fn a_put_is_sent_again_after_a_conflict_a_server_error_or_a_lost_reply() {
    let minio = Minio::start();
    for (prefix, status) in
        ["409 Conflict", "500 Internal Error", "503 Slow Down", ""].into_iter().enumerate()
    {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, server) = (listener.local_addr().unwrap(), minio.address);
        std::thread::spawn(move || {
            let mut seen = std::collections::HashSet::new();
            for client in listener.incoming().flatten() {
                relay(client, server, |put| seen.insert(put.to_owned()).then_some(status));
            }
        });
        let (scratch, database) = (Scratch::new(), format!("s3://bucket/{prefix}"));
        let run = |arguments: &[&str]| Ran::of(&mut command(&scratch, address, arguments));
        run(&["init", &database]).succeeded();
        let script =
            "CREATE TABLE t (v INT ENCRYPTED WITH DET); INSERT INTO t VALUES (7); SELECT v FROM t";
        let ran = run(&["sql", &database, "--format", "csv", "-c", script]);
        assert_eq!(ran.succeeded().out, "v\n7\n", "{status}");
    }
}

/// Lists nothing, and takes every put.
fn answer_carelessly(mut connection: TcpStream) {
    let lines = BufReader::new(&connection).lines().map(Result::unwrap);
    lines.take_while(|line| !line.is_empty()).for_each(drop);
    let body = "<ListBucketResult></ListBucketResult>";
    let headers = format!("ETag: 1\r\nConnection: close\r\nContent-Length: {}", body.len());
    write!(connection, "HTTP/1.1 200 OK\r\n{headers}\r\n\r\n{body}").unwrap();
}

#[test]
fn a_server_that_ignores_conditions_is_not_written_to() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || listener.incoming().flatten().for_each(answer_carelessly));
    Ran::of(&mut command(&Scratch::new(), address, &["init", DATABASE]))
        .failed(1, "ignores If-None-Match");
}
