//! Holds the source to the layout that `docs/architecture.md` describes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use crate::support::{packages, repository};

/// For each name, those that it uses.
type Graph = BTreeMap<String, BTreeSet<String>>;

fn reached(graph: &Graph, from: &str) -> BTreeSet<String> {
    let (mut found, mut open) = (BTreeSet::new(), vec![from]);
    while let Some(name) = open.pop() {
        let used = graph.get(name).into_iter().flatten();
        open.extend(used.filter(|it| found.insert(it.to_string())).map(String::as_str));
    }
    found
}

fn sources(path: &Path) -> Vec<PathBuf> {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => Vec::from_iter((path.extension() == Some("rs".as_ref())).then(|| path.into())),
    }
}

/// Without comments and unit tests.
fn code(file: &Path) -> String {
    let text = std::fs::read_to_string(file).unwrap();
    let lines = text.split("#[cfg(test)]\nmod tests {").next().unwrap().lines();
    lines.filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n")
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|it: char| !it.is_alphanumeric() && it != '_').filter(|word| !word.is_empty())
}

/// A crate's top-level modules as it declares them, and which of them each uses.
fn modules(source: &Path) -> (Vec<String>, Graph) {
    let root = ["lib.rs", "main.rs"].map(|it| source.join(it)).into_iter().find(|it| it.exists());
    let (mut declared, mut homes) = (Vec::new(), BTreeMap::new());
    for item in code(&root.unwrap()).split(';').map(|item| Vec::from_iter(words(item))) {
        if let [.., "mod", name] = item[..] {
            declared.push(name.to_owned());
            homes.insert(name.to_owned(), name.to_owned());
        } else if let [home, names @ ..] = item.rsplit(|word| *word == "use").next().unwrap()
            && declared.iter().any(|module| module == home)
        {
            homes.extend(names.iter().map(|name| (name.to_string(), home.to_string())));
        }
    }
    let uses = |module: &String| {
        let files = [sources(&source.join(module)), vec![source.join(format!("{module}.rs"))]];
        let text =
            String::from_iter(files.concat().iter().filter(|it| it.exists()).map(|it| code(it)));
        let paths = text.split("crate::").skip(1).flat_map(|path| match path.starts_with('{') {
            true => words(path.split(';').next().unwrap()).collect(),
            false => Vec::from_iter(words(path).next()),
        });
        let used = paths.filter_map(|name| homes.get(name)).filter(|home| *home != module);
        (module.clone(), used.cloned().collect())
    };
    let graph = declared.iter().map(uses).collect();
    (declared, graph)
}

fn crate_folders() -> Vec<PathBuf> {
    let folders = std::fs::read_dir(repository()).unwrap().map(|it| it.unwrap().path().join("src"));
    folders.filter(|folder| folder.is_dir()).collect()
}

#[test]
fn no_crates_modules_form_a_cycle() {
    assert!(crate_folders().len() >= 15);
    for folder in crate_folders() {
        let (declared, graph) = modules(&folder);
        for module in declared {
            assert!(!reached(&graph, &module).contains(&module), "{folder:?}: {module}: {graph:?}");
        }
    }
}

#[test]
fn each_of_the_engines_modules_uses_only_those_after_it() {
    let (declared, graph) = modules(&repository().join("engine/src"));
    let position = |name: &str| declared.iter().position(|module| module == name).unwrap();
    let way = ["api", "session", "sql", "upkeep", "leakage", "backend", "storage", "keyring"];
    assert!(way.map(position).is_sorted(), "{declared:?}");
    assert!(reached(&graph, "api").len() == declared.len() - 1, "{graph:?}");
    for (module, used) in &graph {
        let earlier = Vec::from_iter(used.iter().filter(|it| position(it) < position(module)));
        assert!(earlier.is_empty(), "{module} uses {earlier:?}");
    }
}

#[test]
fn every_file_says_what_it_is_for() {
    for file in crate_folders().iter().flat_map(|folder| sources(folder)) {
        assert!(std::fs::read_to_string(&file).unwrap().starts_with("//! "), "{file:?}");
    }
}

#[test]
fn untrusted_crates_cannot_name_a_key_and_no_release_has_the_test_hooks() {
    let mut graph = Graph::new();
    for package in packages().iter().filter(|package| package["source"].is_null()) {
        let name = package["name"].as_str().unwrap();
        assert!(!package["features"]["default"].to_string().contains("test-hooks"), "{name}");
        for dependency in package["dependencies"].as_array().unwrap() {
            if dependency["kind"] != "dev" {
                assert!(!dependency["features"].to_string().contains("test-hooks"), "{name}");
                graph
                    .entry(name.into())
                    .or_default()
                    .insert(dependency["name"].as_str().unwrap().into());
            }
        }
    }
    let has_keys = |name: &&String| reached(&graph, name).contains("veilql-cryptoboxes");
    let with_keys = graph.keys().filter(has_keys).map(|name| name.trim_start_matches("veilql-"));
    assert_eq!(
        Vec::from_iter(with_keys),
        ["veilql", "cli", "enclave-ops", "gateway", "planner", "python", "tpcds"]
    );
}
