//! Who gets in, and what bad input on the port does.

use std::fs::{self, Permissions};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;

use protocol::wire::{List, Request, Submit, Upload};
use protocol::{Access, Connection, Digest, JobConf, codec, limits};
use rustix::process::Signal;
use tests::{Running, Sandbox, TestCluster, binary, library, wait_until, words};

/// Past TLS, and before the greeting.
fn authenticate(cluster: &TestCluster, access: &Access) -> Connection {
    Connection::over_tls(TcpStream::connect(cluster.address()).unwrap(), access).unwrap()
}

fn connect(cluster: &TestCluster) -> Connection {
    let mut connection = authenticate(cluster, &Access::read(&cluster.access_file()).unwrap());
    connection.greet().unwrap();
    connection
}

#[track_caller]
fn assert_refused<T>(result: anyhow::Result<T>, message: &str) {
    let error = format!("{:#}", result.err().expect("it was accepted"));
    assert!(error.contains(message), "{error}");
}

#[track_caller]
fn assert_empty_and_serving(cluster: &TestCluster) {
    wait_until("nothing is stored", || cluster.list("task/cache").is_empty());
    assert_eq!(cluster.list("task/jobs"), [""; 0]);
    cluster.write("a.txt", "fig");
    let run = cluster.remotely(cluster, "run --plugin wordcount --input a.txt --output -").succeeds();
    assert_eq!(run.text(), "fig\t1\n");
}

#[test]
fn without_the_right_access_file_nothing_is_stored_run_or_read() {
    let (cluster, other, stranger) = (TestCluster::new(), TestCluster::new(), Sandbox::new());
    stranger.write("notes.txt", "hello");
    let job = format!("run --plugin {} --input a.txt --output out.txt", library("plugin-wordcount"));
    let try_everything = || {
        for (flag, message) in [
            (String::new(), "there is no access file"),
            ("--access notes.txt".to_owned(), "is not a mymr access file"),
            (format!("--access {}", other.access_file().display()), "different credentials"),
        ] {
            for command in [&job, "fs put notes.txt notes.txt", "logs 1", "jobs", "cancel 1"] {
                let run = stranger
                    .user_app(&format!("--worker {} {flag} {command}", cluster.address()))
                    .fails(1, message);
                assert_eq!((run.text(), run.stderr.lines().count()), ("", 1));
            }
        }
    };
    try_everything();
    assert_eq!(cluster.list("."), ["task"]);
    assert_empty_and_serving(&cluster);
    try_everything();
    stranger.user_app("--access gone.toml jobs").fails(1, "cannot read the access file gone.toml");
}

/// The test above ends at the client's own check of the worker. This one gets as far as the worker's.
#[test]
fn the_worker_refuses_a_client_that_trusts_it_but_lacks_the_key() {
    use rustls::pki_types::pem::PemObject;

    let cluster = TestCluster::new();
    let mut roots = rustls::RootCertStore::empty();
    let access = JobConf::read(&cluster.access_file()).unwrap();
    roots.add(PemObject::from_pem_slice(access.get("certificate").unwrap().as_bytes()).unwrap()).unwrap();
    #[expect(deprecated, reason = "ring is the only provider in this build")]
    let config = rustls::ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
    let session = rustls::ClientConnection::new(config.into(), "mymr-worker".try_into().unwrap()).unwrap();
    let mut stream = rustls::StreamOwned::new(session, TcpStream::connect(cluster.address()).unwrap());

    let error = stream.read(&mut [0]).unwrap_err();
    assert!(error.to_string().contains("CertificateRequired"), "{error}");
    assert_empty_and_serving(&cluster);
}

#[test]
fn credentials_are_private_last_across_restarts_and_can_be_replaced() {
    let (mut cluster, laptop) = (TestCluster::new(), Sandbox::new());
    assert_eq!(cluster.access_file().metadata().unwrap().permissions().mode() & 0o777, 0o600);
    fs::copy(cluster.access_file(), laptop.path("copy.toml")).unwrap();
    let use_copy = |cluster: &TestCluster| {
        laptop.user_app(&format!("--worker {} --access copy.toml jobs", cluster.address()))
    };
    let server = |cluster: &TestCluster, flags| {
        Running::start(cluster.command(binary("worker-server")).args(words(flags))).finish()
    };
    cluster.stop_worker(Signal::TERM);
    cluster.start_worker();
    use_copy(&cluster).succeeds();

    fs::set_permissions(cluster.access_file(), Permissions::from_mode(0o644)).unwrap();
    server(&cluster, "--listen 127.0.0.1:0").fails(1, "other users can open the access file");
    server(&cluster, "--new-credentials").succeeds();
    use_copy(&cluster).fails(1, "different credentials");
    assert_empty_and_serving(&cluster);
}

#[test]
fn garbage_on_the_port_is_dropped() {
    let cluster = TestCluster::new();
    for garbage in [&b"GET / HTTP/1.1\r\n\r\n"[..], b"\0\0\0\x08jarfile\0", &[0xff; 4096]] {
        let mut socket = TcpStream::connect(cluster.address()).unwrap();
        socket.write_all(garbage).unwrap();
        let mut answer = Vec::new();
        let _ = socket.read_to_end(&mut answer);
        assert!(answer.len() <= 7, "more than a TLS alert came back: {answer:?}");
    }
    assert_empty_and_serving(&cluster);
}

#[test]
fn bad_requests_get_an_error_that_names_the_cause() {
    let cluster = TestCluster::new();
    let send = |frame: &dyn Fn(&mut Connection) -> anyhow::Result<()>| {
        let mut connection = connect(&cluster);
        frame(&mut connection).unwrap();
        connection.receiver.reply::<()>()
    };
    assert_refused(send(&|it| it.sender.send(b"shellme")), "`shellme` is not a command");
    assert_refused(send(&|it| it.sender.send(&(Submit::COMMAND, u64::MAX))), "malformed");
    assert_refused(send(&|it| it.sender.send(&(List::COMMAND, 1))), "trailing bytes");
    assert_refused(send(&|it| it.sender.send(&(b"job2run", 7u64, false))), "no job 7");
    let oversized = (codec::MAX_FRAME as u32 + 1).to_be_bytes();
    assert_refused(send(&|it| Ok(it.sender.unframed().write_all(&oversized)?)), "over the limit");

    let digest = Digest::of(&b"content"[..]).unwrap();
    assert_refused(
        connect(&cluster).call(&Upload { digest, size: limits::MAX_UPLOAD + 1 }),
        "over the limit",
    );
    let conf = JobConf::from_iter([("big", "x".repeat(limits::MAX_CONF))]);
    assert_refused(
        connect(&cluster).call(&Submit { conf, plugin: None, side_files: vec![], caller: None }),
        "over the limit",
    );

    let mut future = authenticate(&cluster, &Access::read(&cluster.access_file()).unwrap());
    future.sender.send(&(99u32, "9.9.9", None::<Digest>)).unwrap();
    let names_both =
        format!("mymr {} (protocol 2) and the other side is mymr 9.9.9", env!("CARGO_PKG_VERSION"));
    wait_until("the mismatch is logged", || cluster.worker().stderr().contains(&names_both));
    assert_empty_and_serving(&cluster);
}

#[test]
fn a_cut_off_or_altered_upload_is_not_kept() {
    let cluster = TestCluster::new();
    let offer = || {
        let mut connection = connect(&cluster);
        assert!(connection.call(&Upload { digest: Digest::of(&b"content"[..]).unwrap(), size: 7 }).unwrap());
        connection
    };
    for (content, message) in
        [("altered", "changed while it was sent"), ("much longer", "longer than announced")]
    {
        let mut connection = offer();
        connection.sender.send_stream(content.as_bytes()).unwrap();
        assert_refused(connection.receiver.reply::<()>(), message);
    }
    let mut connection = offer();
    connection.sender.unframed().write_all(b"\0\0\0\x09\0\x07con").unwrap();
    wait_until("the upload has begun", || !cluster.list("task/cache").is_empty());
    drop(connection);
    assert_empty_and_serving(&cluster);
}

#[test]
fn idle_connections_do_not_lock_out_a_client() {
    let cluster = TestCluster::new();
    let mut idle: Vec<_> =
        (0..limits::MAX_CONNECTIONS + 50).map(|_| TcpStream::connect(cluster.address()).unwrap()).collect();
    assert_empty_and_serving(&cluster);
    let open_files = fs::read_dir(format!("/proc/{}/fd", cluster.worker().id())).unwrap().count();
    assert!(open_files < limits::MAX_CONNECTIONS + 30, "{open_files} files are open");
    // Nothing displaces the newest, so only the time limit on authentication ends it.
    assert_eq!(idle.last_mut().unwrap().read(&mut [0]).unwrap(), 0);
}
