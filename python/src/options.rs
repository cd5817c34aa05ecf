//! Keyword arguments, as the library's options.

use std::path::PathBuf;

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyDict;
use veilql::{LoadMode, LoadOptions, Options, Placement};

pub(crate) fn of_database(given: &Bound<PyDict>) -> PyResult<Options> {
    let mut options = Options::new();
    for (name, value) in given.iter().filter(|(_, value)| !value.is_none()) {
        let (text, path) = (|| value.extract::<String>(), || value.extract::<PathBuf>());
        options = match name.extract::<String>()?.as_str() {
            "passphrase" => options.passphrase(text()?),
            "key_command" => options.key_command(text()?),
            "keyring" => options.keyring(path()?),
            "state" => options.state(path()?),
            "author" => options.author(text()?),
            "token" => options.token(text()?),
            "tls_ca" => options.tls_ca(path()?),
            "policy" => options.policy(text()?),
            "threads" => options.threads(value.extract()?),
            "grant" => options.grant(path()?),
            "joint_token" => options.joint_token(text()?),
            "stores" => value.extract::<Vec<PathBuf>>()?.into_iter().fold(options, Options::store),
            "enclave" => options.placement(placement(&text()?)?),
            "enclave_image" => options.enclave_image(path()?),
            "enclave_runner" => options.enclave_runner(path()?),
            "sgx_policy" => options.sgx_policy(path()?),
            "danger_trust_emulated" if value.extract()? => options.danger_trust_emulated(),
            "danger_plain_token" if value.extract()? => options.danger_plain_token(),
            "danger_trust_emulated" | "danger_plain_token" => options,
            other => return Err(PyTypeError::new_err(format!("connect has no option {other}"))),
        };
    }
    Ok(options)
}

pub(crate) fn placement(name: &str) -> PyResult<Placement> {
    match name {
        "client" => Ok(Placement::Client),
        "sgx" => Ok(Placement::Sgx),
        "emulated" => Ok(Placement::Emulated),
        other => Err(unknown("enclave", "client, sgx or emulated", other)),
    }
}

/// The library checks the names and the values of those for reading files.
pub(crate) fn of_load(given: &Bound<PyDict>) -> PyResult<LoadOptions> {
    let mut options = LoadOptions::new();
    for (name, value) in given.iter().filter(|(_, value)| !value.is_none()) {
        let (text, texts) =
            (|| value.str()?.extract::<String>(), || value.extract::<Vec<String>>());
        options = match name.extract::<String>()?.as_str() {
            "protect" => (value.extract::<Vec<(String, String)>>()?.into_iter())
                .fold(options, |all, (column, protection)| all.protect(column, protection)),
            "cluster_by" => texts()?.into_iter().fold(options, LoadOptions::cluster_by),
            "key" => texts()?.into_iter().fold(options, LoadOptions::key),
            "mode" => options.mode(match text()?.as_str() {
                "append" => LoadMode::Append,
                "replace" => LoadMode::Replace,
                "upsert" => LoadMode::Upsert,
                other => return Err(unknown("mode", "append, replace or upsert", other)),
            }),
            "batch_id" => options.batch_id(text()?),
            "rejects" => options.rejects(value.extract::<PathBuf>()?),
            "max_rejects" => options.max_rejects(
                text()?
                    .parse()
                    .map_err(|why| PyValueError::new_err(format!("max_rejects: {why}")))?,
            ),
            "last_wins" if value.extract()? => options.last_wins(),
            "dry_run" if value.extract()? => options.dry_run(),
            "temporary" if value.extract()? => options.temporary(),
            "last_wins" | "dry_run" | "temporary" => options,
            reading => {
                options.read_with(reading, texts().map(|all| all.join(",")).or_else(|_| text())?)
            }
        };
    }
    Ok(options)
}

fn unknown(option: &str, known: &str, given: &str) -> PyErr {
    PyValueError::new_err(format!("{option} is {known}, and not {given:?}"))
}
