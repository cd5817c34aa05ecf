//! TLS and tokens.

use std::process::Command;

use crate::gateway::Client;
use crate::support::{BINARY, Ran, Scratch, Server, repository};

const TOKEN: &str = "a-token-for-tests";

/// Runs the guide's blocks of code, on loopback and free ports.
#[test]
fn the_deployment_guide_works() {
    let guide = std::fs::read_to_string(repository().join("docs/deployment.md")).unwrap();
    let blocks =
        guide.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap().1);
    let [prepare, serve, query, _container, gateway, notebook] =
        blocks.collect::<Vec<_>>().try_into().unwrap();

    let scratch = Scratch::new();
    let shell = |script: &str| {
        let script = script.replace("db.example.org", "localhost").replace("veilql ", "\"$0\" ");
        let mut shell = Command::new("bash");
        shell.args(["-ec", &script, BINARY]).current_dir(scratch.path(""));
        shell
            .envs(scratch.command(&[]).get_envs().filter_map(|(name, value)| Some((name, value?))));
        shell
    };
    Ran::of(&mut shell(prepare)).succeeded();
    assert!(serve.contains("0.0.0.0:7311"));
    let serve = format!("exec {}", serve.replace("0.0.0.0:7311", "localhost:0"));
    let server = Server::of(&scratch, shell(&serve));
    let port = server.url.rsplit_once(':').unwrap().1;
    let answer = Ran::of(&mut shell(&query.replace("7311", port))).succeeded();
    assert!(answer.out.contains("| lab  | 4550.25"), "{answer:?}");

    let variables = query.lines().take(2).collect::<Vec<_>>().join("\n").replace("7311", port);
    let gateway = gateway.replace("7312", "0").replace("veilql serve", "exec veilql serve");
    let gateway = Server::spawn(shell(&format!("{variables}\n{gateway}")), scratch.path("log"));
    let mut python = Command::new(repository().join("scripts/python"));
    python.args(["-c", &notebook.replace("127.0.0.1:7312", gateway.address())]);
    let table = Ran::of(python.current_dir(scratch.path(""))).succeeded().out;
    assert!(table.contains("Decimal('9100.50')") && table.contains("verified"), "{table}");

    let token = std::fs::read_to_string(scratch.path("token")).unwrap();
    let verify = |url: &str, trust: &[&str]| {
        Ran::of(scratch.command(&[&["verify", url], trust].concat()).env("VEILQL_TOKEN", &token))
    };
    let (named, trusted) = (format!("grpc+tls://localhost:{port}"), ["--tls-ca", "host.crt"]);
    verify(&named, &trusted).succeeded();
    verify(&server.url, &trusted).failed(1, "not valid for name");
    verify(&named.replace("+tls", ""), &[]).failed(1, "cannot reach");
    Ran::of(&mut shell(prepare)).succeeded();
    verify(&named, &trusted).failed(1, "invalid peer certificate");
}

#[test]
fn a_wrong_or_missing_token_is_refused() {
    let scratch = Scratch::new();
    scratch.write("tokens", format!("{TOKEN}\n"));
    let server = Server::start(&scratch, &["--token-file", "tokens"]);
    let init = || scratch.command(&["init", &server.url]);
    Ran::of(init().env_remove("VEILQL_TOKEN")).failed(1, "it needs a token");
    Ran::of(init().env("VEILQL_TOKEN", "another-token-altogether")).failed(1, "the token is wrong");
    assert!(!scratch.path("keyring").exists());
    Ran::of(init().env("VEILQL_TOKEN", TOKEN)).succeeded();
    let log = server.log();
    assert!(log.contains("token refused") && !log.contains("-token-"), "{log}");
}

#[test]
fn a_token_does_only_what_its_scope_allows() {
    let scratch = Scratch::new();
    scratch.write(
        "tokens",
        ["read", "write", "erase"].map(|it| format!("{TOKEN}-{it} {it}\r\n")).concat(),
    );
    let server = Server::start(&scratch, &["--token-file", "tokens"]);
    let run = |scope: &str, command: &str, more: &[&str]| {
        let mut command = scratch.command(&[&[command, &server.url], more].concat());
        Ran::of(command.env("VEILQL_TOKEN", format!("{TOKEN}-{scope}")))
    };
    let sql = |scope, script| run(scope, "sql", &["--format", "csv", "-c", script]);
    run("write", "init", &[]).succeeded();
    sql("write", "CREATE TABLE t (x INT PRIMARY KEY); INSERT INTO t VALUES (1), (2); DELETE FROM t WHERE x = 1").succeeded();
    sql("write", "INSERT INTO t VALUES (2)").failed(1, "key");
    assert_eq!(std::fs::read_dir(scratch.path("db/leases")).unwrap().count(), 0);

    assert_eq!(sql("read", "SELECT x FROM t").succeeded().out, "x\n2\n");
    sql("read", "DELETE FROM t").failed(1, "the scope write, and yours has read");
    let objects = scratch.objects();
    run("write", "vacuum", &["--now"]).failed(1, "the scope erase, and yours has write");
    assert!(objects.iter().all(|object| object.exists()));
    run("erase", "vacuum", &["--now"]).succeeded();
    assert!(!objects.iter().all(|object| object.exists()));
    run("read", "verify", &[]).succeeded();
}

#[tokio::test]
async fn a_server_with_no_token_makes_one_and_lets_nobody_in_without_it() {
    let scratch = Scratch::initialised();
    let start = |server: &str, variable: &str| {
        let mut command = scratch.command(&[server, "db", "--listen", "127.0.0.1:0"]);
        command.env_remove(variable);
        let server = Server::spawn(command, scratch.path(&format!("{server}.log")));
        let token = server.log().split_once(&format!("{variable}=")).unwrap().1[..32].to_owned();
        (server, token)
    };
    let (host, token) = start("host", "VEILQL_TOKEN");
    let verify = || scratch.command(&["verify", &host.url]);
    Ran::of(verify().env_remove("VEILQL_TOKEN")).failed(1, "it needs a token");
    Ran::of(verify().env("VEILQL_TOKEN", &token)).succeeded();

    let (gateway, its_token) = start("serve", "VEILQL_GATEWAY_TOKEN");
    assert_ne!(its_token, token);
    let mut stranger = Client::without_token(&gateway).await;
    stranger.refused("SELECT 1", tonic::Code::Unauthenticated, "needs a token").await;
    assert_eq!(Client::of(&gateway, &its_token).await.rows("SELECT 1").await, ["1"]);
}

#[test]
fn a_host_that_is_set_up_wrongly_does_not_start() {
    let scratch = Scratch::new();
    let host =
        |listen, more: &[&str]| scratch.run(&[&["host", "db", "--listen", listen], more].concat());
    scratch.write("tokens", TOKEN);
    scratch.write("empty", "");
    let loopback = "127.0.0.1:0";
    // An address for documentation, which no machine has.
    host("192.0.2.1:0", &["--token-file", "tokens"]).failed(1, "takes TLS");
    host(loopback, &["--token-file", "empty"]).failed(1, "at least 16");
    host(loopback, &["--token-file", "absent"]).failed(1, "absent");
    host(loopback, &["--tls-cert", "empty"]).failed(2, "--tls-key");
    host(loopback, &["--tls-cert", "empty", "--tls-key", "empty"]).failed(1, "cannot use the TLS");
    host(loopback, &["--max-queries", "0"]).failed(2, "--max-queries");
    host("7311", &[]).failed(2, "--listen");
    host(Server::start(&scratch, &[]).address(), &[]).failed(1, "cannot listen");
}
