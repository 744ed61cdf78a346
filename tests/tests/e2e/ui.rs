//! Who may see the job page. `cargo xtask job-page` tests what a browser makes of it.

use std::io::{Read, Write};
use std::net::TcpStream;

use rustix::process::Signal;
use tests::{PageServer, Sandbox, TestCluster};

#[test]
fn only_the_printed_link_shows_jobs() {
    let sandbox = Sandbox::new();
    sandbox.write("in.txt", "fig");
    sandbox.user_app("run --plugin wordcount --input in.txt --output out -D job.name=payroll").succeeds();
    let elsewhere = Sandbox::new();
    let line = format!("ui --task-dir {}", sandbox.path("task").display());
    let [server, other] = [(); 2].map(|()| PageServer::start(&elsewhere, &line));
    let (address, root) = parts(&server);

    let job = format!("{root}job-1");
    for (method, path, host, status) in [
        ("GET", root, address, 200),
        ("GET", &job, "localhost:8000", 200),
        ("GET", "/", address, 403),
        ("GET", "/job-1", address, 403),
        ("GET", parts(&other).1, address, 403),
        ("GET", root, "rebound.example", 403),
        ("GET", root, "localhost.example", 403),
        ("POST", &job, address, 405),
        ("GET", &format!("{root}../task.log"), address, 404),
    ] {
        let answer = ask(address, method, path, host);
        assert!(answer.starts_with(&format!("HTTP/1.1 {status}")), "{method} {path} on {host}: {answer}");
        assert_eq!(answer.contains("payroll"), status == 200, "{method} {path} on {host}");
    }
}

#[test]
fn the_page_says_when_the_worker_is_gone() {
    let mut cluster = TestCluster::new();
    let server = PageServer::start(&cluster, &format!("--worker {} ui", cluster.address()));
    let (address, root) = parts(&server);
    assert!(ask(address, "GET", root, address).contains("No jobs yet"));
    cluster.stop_worker(Signal::TERM);
    assert!(ask(address, "GET", root, address).contains("cannot reach a worker"));
}

#[test]
fn a_folder_that_is_no_task_directory_is_left_alone() {
    let sandbox = Sandbox::new();
    sandbox.user_app("ui --task-dir .").fails(2, "not a task directory");
    assert!(sandbox.list(".").is_empty());
}

/// The link's address and path.
fn parts(server: &PageServer) -> (&str, &str) {
    let link = server.url.strip_prefix("http://").unwrap();
    link.split_at(link.find('/').unwrap())
}

fn ask(address: &str, method: &str, path: &str, host: &str) -> String {
    let mut socket = TcpStream::connect(address).unwrap();
    write!(socket, "{method} {path} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n").unwrap();
    let mut answer = String::new();
    socket.read_to_string(&mut answer).unwrap();
    answer
}
