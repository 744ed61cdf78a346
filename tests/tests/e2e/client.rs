//! `user-app run` and its embedded worker.

use tests::Sandbox;

#[test]
fn a_wrong_call_exits_with_2_and_leaves_nothing() {
    let sandbox = Sandbox::new();
    let check = |line: &str, message: &str| drop(sandbox.user_app(line).fails(2, message));
    let job = "run --plugin wordcount --input a.txt --output out.txt";
    check("", "Usage: user-app");
    check("run --plugin wordcount --output out.txt", "needs --input");
    check("run missing.toml", "cannot read missing.toml");
    check(&format!("{job} -D lowercase"), "KEY=VALUE");
    check(&format!("{job} --memory lots"), "is not a size");
    check(&format!("{job} --threads 0"), "at least 1");
    check(&format!("{job} --time-limit 1h"), "number of seconds");
    check(&format!("{job} --detach"), "start `worker-server`");
    assert_eq!(sandbox.list("."), [""; 0]);
}
