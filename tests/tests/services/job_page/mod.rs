//! `user-app ui` in a real browser.

mod browser;

use tests::{PageServer, Sandbox, TestCluster, words};

use self::browser::Browser;

/// One word, so that word count keeps it whole as a key.
const MARKUP: &str = r#""><img/src=x/onerror=alert(1)></pre></title>&amp;"#;

#[test]
fn a_remote_workers_job_is_charted() {
    let cluster = TestCluster::new();
    cluster.write(
        "in.txt",
        (0..100_000)
            .map(|number| {
                format!(
                    "hot
key{number}
"
                )
            })
            .collect::<String>(),
    );
    let line =
        "run --plugin examples --logic sort -D api.password=hunter2 --input in.txt --output out --reducers 6";
    cluster.user_app(line).succeeds();
    let access = cluster.access_file();
    let laptop = Sandbox::new();
    let server = PageServer::start(
        &laptop,
        &format!("--worker {} --access {} ui", cluster.address(), access.display()),
    );

    let mut browser = Browser::start();
    browser.open(&server.url);
    browser.evaluate("document.querySelector('#jobs a').click()");
    browser.wait_for("document.title.startsWith('Job 1 succeeded') && document.readyState === 'complete'");
    browser.screenshot("job");
    assert!(browser.texts(".legend li").iter().any(|phase| phase.starts_with("reduce")));
    for bars in [".lane rect.map", ".lane rect.reduce", "#partitions rect", "#heavy-keys rect"] {
        let is_drawn = format!(
            "[...document.querySelectorAll('{bars}')].some(bar => bar.getBoundingClientRect().width > 0)"
        );
        assert_eq!(browser.evaluate(&is_drawn), true, "{bars}");
    }
    assert_eq!(browser.texts("#partitions rect").len(), 6);
    assert_eq!(browser.texts("#heavy-keys code")[0], "hot");
    assert!(browser.texts("#counters tr").contains(&"input.records200,000".to_owned()));
    assert!(browser.texts("#conf th").contains(&"api.password".to_owned()));
    assert!(browser.texts("#log")[0].contains("succeeded"));
    assert!(!browser.texts("html")[0].contains("hunter2"));

    browser.resize(400, 800);
    browser.prefer_dark();
    browser.screenshot("job-narrow-dark");
    assert_eq!(browser.evaluate("document.documentElement.scrollWidth"), 400);
    browser.assert_clean(&server.url);
}

#[test]
fn pages_follow_a_job_without_a_reload() {
    let sandbox = Sandbox::new();
    let server = PageServer::start(&sandbox, "--local ui");
    let mut browser = Browser::start();
    browser.open(&server.url);
    assert!(browser.texts("main")[0].contains("No jobs yet"));

    // It runs until its standard input is closed.
    let job = sandbox.start(words("--local run --plugin wordcount --input - --output out")).feed("fig\n");
    browser.wait_for("document.querySelector('#jobs .running') !== null && document.querySelector('#jobs progress') !== null");
    browser.screenshot("list");
    browser.open(&format!("{}job-1", server.url));
    browser.screenshot("job-running");
    assert_eq!(browser.texts("h1 .state"), ["running"]);

    job.finish().succeeds();
    browser.wait_for(
        "document.querySelector('h1 .succeeded') !== null && document.querySelector('#timeline') !== null",
    );
    browser.open(&server.url);
    browser.assert_clean(&server.url);
    drop(server);
    browser.wait_for("!document.getElementById('offline').hidden");
}

#[test]
fn a_failure_is_on_top_and_users_text_stays_text() {
    let sandbox = Sandbox::new();
    sandbox.write("in.txt", format!("{MARKUP}\t1\n").repeat(50_000));
    let run = |line: &str| sandbox.user_app(&format!("--local run -D job.name={MARKUP} --plugin {line}"));
    run("examples --logic sort --input in.txt --output out").succeeds();
    run(&format!("wordcount --input {MARKUP} --output never")).fails(1, MARKUP);
    let server = PageServer::start(&sandbox, "ui --task-dir task");

    let mut browser = Browser::start();
    let mut check = |page: &str, selectors: &[&str]| {
        browser.open(&format!("{}{page}", server.url));
        for selector in selectors {
            assert!(browser.texts(selector).iter().any(|text| text.contains(MARKUP)), "{page}: {selector}");
        }
        assert!(browser.texts("img").is_empty(), "{page}");
    };
    check("", &["#jobs .name"]);
    check("job-1", &["h1", "#heavy-keys code", "#conf td"]);
    check("job-2", &["h1 + #failure", "#log"]);
    browser.screenshot("job-failed");
    browser.assert_clean(&server.url);
}
