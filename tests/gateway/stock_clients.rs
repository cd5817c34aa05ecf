//! ADBC and JDBC, through a gateway, a host and an emulated enclave, each in its own process.

use crate::support::{
    GATEWAY_TOKEN as TOKEN, Scratch, Server, Wiretap, contains, keys_of, leak, run_script,
};

#[test]
fn stock_clients_work_and_the_host_learns_no_value_or_key() {
    let scratch = Scratch::new();
    let host = Server::start(&scratch, &["--enclave", "emulated"]);
    let wiretap = Wiretap::before(host.address());
    scratch.run(&["init", &wiretap.url()]).succeeded();
    let stage = ["--enclave", "emulated", "--danger-trust-emulated"];
    let gateway = Server::gateway(&scratch, &wiretap.url(), &stage);

    let adbc = run_script("scripts/python", &["tests/gateway/adbc_client.py", &gateway.url, TOKEN]);
    assert_eq!(adbc, "ADBC passed\n");
    let jdbc =
        run_script("scripts/jdbc", &["tests/gateway/JdbcClient.java", gateway.address(), TOKEN]);
    assert_eq!(jdbc, "JDBC passed\n");

    let stored = scratch.objects().into_iter().flat_map(|path| std::fs::read(path).unwrap());
    let [stored, heard] = [stored.collect(), wiretap.heard()];
    assert!(contains(&stored, b"in the open") && contains(&heard, b"in the open"));
    let seen = [stored, heard, host.log().into(), gateway.log().into()].concat();
    assert_eq!(leak(&seen), None);
    assert!(!contains(&seen, TOKEN.as_bytes()));

    let keys = keys_of(&scratch);
    assert!(keys.len() > 30, "{}", keys.len());
    let has_key = |bytes: &[u8]| {
        bytes.windows(32).any(|window| keys.binary_search_by(|key| key[..].cmp(window)).is_ok())
    };
    assert!(has_key(&keys[7]) && !has_key(&seen));
}
