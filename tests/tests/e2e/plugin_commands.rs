//! `user-app new` and `inspect`. `cargo xtask install-test` builds and runs a new crate.

use tests::{Running, Sandbox, cargo, library, words};

#[test]
fn a_new_crate_stands_alone_and_replaces_nothing() {
    let sandbox = Sandbox::new();
    assert!(sandbox.user_app("new jobs/my-job").succeeds().text().contains("--plugin jobs/my-job"));
    for folder in ["jobs/my-job", "jobs/my-job/vendor/plugin-api"] {
        let mut metadata = cargo();
        metadata.args(words("metadata --no-deps --offline --format-version 1 --manifest-path"));
        let metadata =
            Running::start(metadata.arg(sandbox.path(folder).join("Cargo.toml"))).finish().succeeds();
        assert!(folder.ends_with(metadata.json()["packages"][0]["name"].as_str().unwrap()));
    }

    sandbox.write("jobs/my-job/src/lib.rs", "mine");
    sandbox.user_app("new jobs/my-job").fails(1, "already exists");
    assert_eq!(sandbox.read("jobs/my-job/src/lib.rs"), "mine");
    sandbox.user_app("new wordcount").fails(2, "my-wordcount");
    sandbox.run(["new", "my \"job\""]).fails(2, "cannot name a crate");
    assert_eq!(sandbox.list("."), ["jobs"]);
}

#[test]
fn inspect_lists_a_plugins_parts_without_a_worker() {
    let sandbox = Sandbox::new();
    let shipped = sandbox.user_app("inspect wordcount").succeeds();
    for part in ["wordcount-single", "wordcount.min.count", "keep totals of at least this", "counts", "jsonl"]
    {
        assert!(shipped.text().contains(part), "{part} is not in {}", shipped.text());
    }
    assert_eq!(sandbox.run(["inspect", &library("plugin-wordcount")]).succeeds().text(), shipped.text());
    assert_eq!(sandbox.user_app("--json inspect wordcount").json()["logics"][0]["name"], "wordcount");
    sandbox.write("notes.txt", "hello");
    sandbox.user_app("inspect notes.txt").fails(1, "cannot load");
    assert_eq!(sandbox.list("."), ["notes.txt"]);
}
